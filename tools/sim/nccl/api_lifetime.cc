// libnccl: creating, deriving and ending communicators.
#include <sys/random.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "tools/sim/gpu/device.h"
#include "tools/sim/nccl/export.h"

namespace sim = ncclspy::sim;

namespace ncclspy::sim {
namespace {

enum Derivation : uint64_t { kSplit, kShrink, kGrow };

uint64_t Combine(std::initializer_list<uint64_t> values) {
  return Hash({reinterpret_cast<const char*>(values.begin()), values.size() * sizeof(uint64_t)});
}

// An id starts with the name of its rendezvous.
uint64_t NameOf(const ncclUniqueId& id) {
  uint64_t name = 0;
  std::memcpy(&name, id.internal, sizeof name);
  return name;
}

ncclUniqueId IdNamed(uint64_t name) {
  ncclUniqueId id{};
  std::memcpy(id.internal, &name, sizeof name);
  return id;
}

bool IsBlocking(const ncclConfig_t* config, bool inherited = true) {
  const std::string_view forced = Variable("NCCL_COMM_BLOCKING");
  if (forced == "0" || forced == "1") return forced == "1";
  if (config == nullptr) return inherited;
  return config->blocking == NCCL_CONFIG_UNDEF_INT || config->blocking != 0;
}

std::optional<std::string> LabelOf([[maybe_unused]] const ncclConfig_t* config) {
#if NCCL_VERSION_CODE >= 22700
  if (config != nullptr && config->version >= 22700 && config->commName != nullptr) {
    return config->commName;
  }
#endif
  return std::nullopt;
}

// The handle is stored at once, even if the rendezvous has to wait for the end of a group.
ncclResult_t Initialise(const char* function, ncclComm_t* handle, uint64_t name, int size, int rank,
                        int device, bool blocking, const ncclConfig_t* config = nullptr) {
  if (const ncclResult_t error = InjectedError(function)) return error;
  if (size < 1 || rank < 0 || rank >= size) {
    return FailGroup(Warn(ncclInvalidArgument, "Invalid rank requested : %d/%d", rank, size));
  }
  if (!IsDevice(device)) {
    return FailGroup(Warn(ncclUnhandledCudaError, "Cuda failure 'invalid device ordinal'"));
  }
  const auto communicator = std::make_shared<Communicator>(device, blocking, LabelOf(config));
  *handle = NewHandle(communicator);
  return Submit({communicator, [=] {
                   const ncclResult_t result = communicator->Join(name, size, rank);
                   if (result != ncclSuccess) communicator->state = result;
                   return result;
                 }});
}

struct Place {
  uint64_t name;
  int size;  // 0 for a rank that gets no child.
  int rank;
};

// The caller's handle is NULL until the job ends, which for a non-blocking parent is after the
// call has returned ncclSuccess, and after the parent has reported that it is ready.
ncclResult_t Derive(const SharedCommunicator& parent, ncclComm_t* handle,
                    const ncclConfig_t* config, std::function<Place()> find_place) {
  *handle = nullptr;
  const bool blocking = IsBlocking(config, parent->blocking);
  const auto label = config == nullptr ? parent->label : LabelOf(config);
  const auto child = std::make_shared<SharedCommunicator>();
  const auto create = [=, find_place = std::move(find_place)] {
    const Place place = find_place();
    if (place.size == 0) return ncclSuccess;
    auto joined = std::make_shared<Communicator>(parent->device, blocking, label);
    const ncclResult_t result = joined->Join(place.name, place.size, place.rank);
    if (result == ncclSuccess) *child = std::move(joined);
    return result;
  };
  const auto store = [=] {
    if (!*child) return;
    if (!parent->blocking) usleep(GetKnobs().late_handle_ms * 1000);
    std::atomic_ref(*handle).store(NewHandle(*child));
  };
  const ncclResult_t result = Submit({parent, create, store});
  return result == ncclInProgress ? ncclSuccess : result;
}

Place SplitPlace(Communicator& parent, int color, int key) {
  const uint64_t ordinal = parent.children[kSplit]++;
  const auto own_color = static_cast<uint32_t>(color);
  const auto choices =
      parent.fabric.ExchangeOnHost(uint64_t{own_color} << 32 | static_cast<uint32_t>(key));
  Place place{Combine({parent.name, kSplit, ordinal, own_color}), 0, 0};
  for (int peer = 0; color != NCCL_SPLIT_NOCOLOR && peer < std::ssize(choices); ++peer) {
    if (choices[peer] >> 32 != own_color) continue;
    ++place.size;
    const auto peer_key = static_cast<int32_t>(choices[peer]);
    if (std::pair(peer_key, peer) < std::pair(key, parent.fabric.rank())) ++place.rank;
  }
  return place;
}

uint64_t NextGrowName(Communicator& parent) {
  return Combine({parent.name, kGrow, static_cast<uint64_t>(parent.children[kGrow])});
}

}  // namespace
}  // namespace ncclspy::sim

NCCL_API(ncclResult_t, ncclGetUniqueId, ncclUniqueId* out) {
  REQUIRE_POINTER(out);
  if (const ncclResult_t error = sim::InjectedError(__func__)) return error;
  const std::string_view address = sim::Variable("NCCL_COMM_ID");
  uint64_t name = sim::Hash(address);
  if (address.empty() && getrandom(&name, sizeof name, 0) < 0) return ncclSystemError;
  *out = sim::IdNamed(name);
  return ncclSuccess;
}

NCCL_API(ncclResult_t, ncclCommInitRank, ncclComm_t* newcomm, int size, ncclUniqueId id, int rank) {
  REQUIRE_POINTER(newcomm);
  return sim::Initialise(__func__, newcomm, sim::NameOf(id), size, rank, sim::BindDevice(),
                         sim::IsBlocking(nullptr));
}

NCCL_API(ncclResult_t, ncclCommInitRankConfig, ncclComm_t* newcomm, int size, ncclUniqueId id,
         int rank, ncclConfig_t* config) {
  REQUIRE_POINTER(newcomm);
  return sim::Initialise(__func__, newcomm, sim::NameOf(id), size, rank, sim::BindDevice(),
                         sim::IsBlocking(config), config);
}

NCCL_API(ncclResult_t, ncclCommInitRankScalable, ncclComm_t* newcomm, int size, int rank,
         int id_count, ncclUniqueId* ids, ncclConfig_t* config) {
  REQUIRE_POINTER(newcomm);
  REQUIRE_POINTER(ids);
  if (id_count < 1 || id_count > size) {
    return sim::FailGroup(sim::Warn(ncclInvalidArgument,
                                    "improper usage of ncclCommInitRank: nId = %d, nranks=%d",
                                    id_count, size));
  }
  return sim::Initialise(__func__, newcomm, sim::NameOf(ids[0]), size, rank, sim::BindDevice(),
                         sim::IsBlocking(config), config);
}

NCCL_API(ncclResult_t, ncclCommInitAll, ncclComm_t* comms, int size, const int* devices) {
  REQUIRE_POINTER(comms);
  if (size < 0) return sim::Warn(ncclInvalidArgument, "Invalid device count requested : %d", size);
  sim::DriverLibrary();
  ncclUniqueId id;
  if (const ncclResult_t error = ncclGetUniqueId(&id)) return error;
  sim::StartGroup();
  for (int rank = 0; rank < size; ++rank) {
    sim::Initialise(__func__, &comms[rank], sim::NameOf(id), size, rank,
                    devices == nullptr ? rank : devices[rank], sim::IsBlocking(nullptr));
  }
  return sim::EndGroup();
}

NCCL_API(ncclResult_t, ncclCommSplit, ncclComm_t comm, int color, int key, ncclComm_t* newcomm,
         ncclConfig_t* config) {
  REQUIRE_POINTER(newcomm);
  READY_COMMUNICATOR(comm);
  if (const ncclResult_t error = sim::InjectedError(__func__)) return error;
  return sim::Derive(communicator, newcomm, config,
                     [=] { return sim::SplitPlace(*communicator, color, key); });
}

NCCL_API(ncclResult_t, ncclCommShrink, ncclComm_t comm, int* excluded, int excluded_count,
         ncclComm_t* newcomm, ncclConfig_t* config, int flags) {
  REQUIRE_POINTER(newcomm);
  REQUIRE_POINTER(excluded);
  READY_COMMUNICATOR(comm);
  const int rank = communicator->fabric.rank();
  int* const end = excluded + std::max(excluded_count, 0);
  std::sort(excluded, end);
  if (excluded == end || std::binary_search(excluded, end, rank)) {
    return sim::Warn(ncclInvalidArgument, "CommShrink : exclude some ranks, but not the caller");
  }
  if ((flags & NCCL_SHRINK_ABORT) != 0) communicator->Interrupt();
  uint64_t exclusions = sim::kShrink;
  for (const int* gone = excluded; gone != end; ++gone) {
    exclusions = sim::Combine({exclusions, static_cast<uint64_t>(*gone)});
  }
  const uint64_t ordinal = communicator->children[exclusions]++;
  const sim::Place place{sim::Combine({communicator->name, exclusions, ordinal}),
                         communicator->fabric.size() - excluded_count,
                         rank - static_cast<int>(std::lower_bound(excluded, end, rank) - excluded)};
  return sim::Derive(communicator, newcomm, config, [place] { return place; });
}

NCCL_API(ncclResult_t, ncclCommGetUniqueId, ncclComm_t comm, ncclUniqueId* id) {
  REQUIRE_POINTER(id);
  READY_COMMUNICATOR(comm);
  *id = sim::IdNamed(sim::NextGrowName(*communicator));
  return ncclSuccess;
}

NCCL_API(ncclResult_t, ncclCommGrow, ncclComm_t comm, int size, const ncclUniqueId* id, int rank,
         ncclComm_t* newcomm, ncclConfig_t* config) {
  REQUIRE_POINTER(newcomm);
  if (comm == nullptr) {
    REQUIRE_POINTER(id);
    return sim::Initialise(__func__, newcomm, sim::NameOf(*id), size, rank, sim::BindDevice(),
                           sim::IsBlocking(config), config);
  }
  READY_COMMUNICATOR(comm);
  if (rank != -1 || size <= communicator->fabric.size()) {
    return sim::Warn(ncclInvalidArgument, "CommGrow : existing ranks pass -1 and a larger size");
  }
  const uint64_t name = sim::NextGrowName(*communicator);
  ++communicator->children[sim::kGrow];
  return sim::Initialise(__func__, newcomm, name, size, communicator->fabric.rank(),
                         communicator->device, sim::IsBlocking(config, communicator->blocking),
                         config);
}

NCCL_API(ncclResult_t, ncclCommFinalize, ncclComm_t comm) {
  if (comm == nullptr) return ncclSuccess;
  READY_COMMUNICATOR(comm);
  return sim::Submit({communicator, [communicator] {
                        communicator->AwaitKernels();
                        communicator->AwaitGraphs();
                        return ncclSuccess;
                      }});
}

NCCL_API(ncclResult_t, ncclCommDestroy, ncclComm_t comm) {
  if (comm == nullptr) return ncclSuccess;
  READY_COMMUNICATOR(comm);
  const auto destroy = [comm, communicator] {
    communicator->AwaitKernels();
    communicator->AwaitGraphs();
    communicator->Leave(/*wait=*/true);
    sim::ReleaseHandle(comm);
    return ncclSuccess;
  };
  return communicator->blocking ? sim::Submit({communicator, destroy}) : destroy();
}

NCCL_API(ncclResult_t, ncclCommAbort, ncclComm_t comm) {
  if (comm == nullptr) return ncclSuccess;
  const auto communicator = sim::FindCommunicator(comm, "CommAbort");
  if (!communicator) return ncclInvalidArgument;
  communicator->Interrupt();
  // Blocks for as long as one of its kernels is queued behind another communicator's.
  communicator->AwaitKernels();
  communicator->Leave(/*wait=*/false);
  sim::ReleaseHandle(comm);
  return ncclSuccess;
}

NCCL_API(ncclResult_t, ncclCommRevoke, ncclComm_t comm, int flags) {
  if (comm == nullptr) return ncclSuccess;
  READY_COMMUNICATOR(comm);
  if (flags != 0 || communicator->revoked.exchange(true)) return ncclInvalidArgument;
  return sim::Submit({communicator, [communicator] {
                        communicator->Interrupt();
                        communicator->AwaitKernels();
                        communicator->fabric.Resume();
                        return ncclSuccess;
                      }});
}
