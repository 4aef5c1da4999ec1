#include "tools/sim/nccl/communicator.h"

#include <algorithm>
#include <utility>

#include "tools/sim/gpu/errors.h"
#include "tools/sim/gpu/knobs.h"
#include "tools/sim/nccl/api_events.h"
#include "tools/sim/nccl/log.h"

struct ncclComm {};

namespace ncclspy::sim {
namespace {

std::atomic<int> communicators_created = 0;

struct HandleTable {
  std::mutex mutex;
  std::map<ncclComm_t, SharedCommunicator> in_use;
  std::vector<ncclComm_t> released;
};

HandleTable& Handles() {
  static auto* const handles = new HandleTable;
  return *handles;
}

bool ConnectsCollectivesLate() {
  // Connecting at run time needs cuMem.
  static const bool late = GetKnobs().nccl_version >= 22200 &&
                           Variable("NCCL_RUNTIME_CONNECT") != "0" &&
                           Variable("NCCL_CUMEM_ENABLE") != "0";
  return late;
}

}  // namespace

// A batch that a stream or a graph still holds.
struct Communicator::Plan {
  Plan(SharedCommunicator communicator, Batch work)
      : owner(std::move(communicator)), batch(std::move(work)) {
    const std::lock_guard lock(owner->mutex_);
    ++owner->plans_;
  }
  ~Plan() {
    const std::lock_guard lock(owner->mutex_);
    --owner->plans_;
    owner->changed_.notify_all();
  }

  SharedCommunicator owner;
  Batch batch;
  const bool captured = owner->transport() != nullptr && IsCapturing(batch.streams[0]);
};

Communicator::Communicator(int device, bool blocking, std::optional<std::string> label)
    : device(device),
      blocking(blocking),
      label(std::move(label)),
      ordinal_(++communicators_created) {}

ncclResult_t Communicator::Join(uint64_t rendezvous, int size, int rank) {
  name = rendezvous;
  std::shared_ptr<const Plugin> plugin = LoadPlugin();
  const bool wants_steps = plugin || GetKnobs().steps.NeedSteps();
  if (const ncclResult_t error = fabric.Join(rendezvous, size, rank, device, wants_steps)) {
    return error;
  }
  if (fabric.has_network()) topology_ = Topology(fabric);
  if (!fabric.takes_steps()) return ncclSuccess;
  owned_transport_ = std::make_unique<Transport>(fabric, std::move(plugin), name,
                                                 label ? label->c_str() : nullptr, IsFaulty());
  transport_ = owned_transport_.get();
  if (fabric.interrupted()) transport()->Interrupt();
  return ncclSuccess;
}

void Communicator::OfferConnections(const Batch& batch) {
  bool news = !batch.collectives.empty() && fabric.self().collectives_connected.exchange(1) == 0;
  for (const Transfer& transfer : batch.transfers) {
    Word& own = transfer.is_send ? fabric.messages(fabric.rank(), transfer.peer).sender_connected
                                 : fabric.messages(transfer.peer, fabric.rank()).receiver_connected;
    news |= own.exchange(1) == 0;
  }
  if (news) fabric.NotifyAll();
}

bool Communicator::AwaitConnections(const Batch& batch) {
  for (const Transfer& transfer : batch.transfers) {
    const Word& theirs = transfer.is_send
                             ? fabric.messages(fabric.rank(), transfer.peer).receiver_connected
                             : fabric.messages(transfer.peer, fabric.rank()).sender_connected;
    if (!fabric.Await(transfer.peer, [&] { return theirs != 0; })) return false;
  }
  if (batch.collectives.empty() || !ConnectsCollectivesLate()) return true;
  for (int peer = 0; peer < fabric.size(); ++peer) {
    if (!fabric.Await(peer, [&] { return fabric.member(peer).collectives_connected != 0; })) {
      return false;
    }
  }
  return true;
}

ncclResult_t Communicator::Launch(Batch batch) {
  const auto plan = std::make_shared<const Plan>(shared_from_this(), std::move(batch));
  const std::vector<cudaStream_t>& streams = plan->batch.streams;
  CUresult error = CUDA_SUCCESS;
  for (size_t i = 1; i < streams.size() && !error; ++i) error = JoinStreams(streams[0], streams[i]);
  if (!error) error = sim::Launch(streams[0], [plan] { return plan->owner->Issue(plan); });
  for (size_t i = 1; i < streams.size() && !error; ++i) error = JoinStreams(streams[i], streams[0]);
  if (transport() != nullptr) transport()->PlanIssued();
  if (!error) return ncclSuccess;
  return Warn(ncclUnhandledCudaError, "Cuda failure '%s'", DescribeError(error).description);
}

// A communicator's kernels run in the order of issue, whatever their streams.
Work Communicator::Issue(const std::shared_ptr<const Plan>& plan) {
  const std::lock_guard issuing(mutex_);
  const Batch& batch = plan->batch;
  // A collective of one rank is a plain copy.
  const bool has_steps =
      !batch.transfers.empty() || (!batch.collectives.empty() && fabric.size() > 1);
  const auto launch = transport() != nullptr && has_steps
                          ? transport()->Issue(batch.collectives, batch.transfers, plan->captured)
                          : nullptr;
  return [this, plan, launch, turn = kernels_issued_++] {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return kernels_finished_ == turn || fabric.interrupted(); });
    lock.unlock();
    if (!fabric.interrupted()) Run(plan->batch, launch.get());
    lock.lock();
    ++kernels_finished_;
    changed_.notify_all();
  };
}

void Communicator::Run(const Batch& batch, Transport::Launch* launch) {
  size_t works = 0;
  const auto run = [&](const auto& move_data) {
    return launch == nullptr ? move_data() : transport()->Run(*launch, works++, move_data);
  };
  for (const Collective& call : batch.collectives) {
    if (!run([&] { return RunWithFaults(call); })) return;
  }
  if (!batch.transfers.empty() && !run([&] { return RunTransfers(fabric, batch.transfers); })) {
    return;
  }
  for (const auto& call : batch.one_sided_calls) {
    if (!call()) return;
  }
}

bool Communicator::IsFaulty() const {
  return GetKnobs().faulty_communicator == 0 || GetKnobs().faulty_communicator == ordinal_;
}

// Data goes straight to each rank, but only its neighbours in the ring or tree have a connection.
std::vector<int> Communicator::NetworkSenders(const Collective& call) const {
  std::vector<int> senders;
  if (!fabric.has_network()) return senders;
  const Schedule schedule = ScheduleCollective(topology_, call);
  for (const Strand& strand : schedule.strands) {
    for (const int peer : strand.sources) {
      if (fabric.IsOverNetwork(peer) && std::ranges::count(senders, peer) == 0)
        senders.push_back(peer);
    }
  }
  return senders;
}

bool Communicator::RunWithFaults(const Collective& call) {
  const Knobs& knobs = GetKnobs();
  const uint64_t index = ++collectives_run_;
  const bool faulty = IsFaulty();
  if (faulty && knobs.async_error.Hits(index, fabric.rank())) {
    state = Warn(ncclRemoteError, "socketProgress: Connection closed by remote peer (simulated)");
    return fabric.Hang();
  }
  if (!RunCollective(fabric, index, call, NetworkSenders(call))) return false;
  return faulty && knobs.stall.Hits(index, fabric.rank()) ? fabric.Hang() : true;
}

ncclResult_t Communicator::AsyncError() const {
  const ncclResult_t own = state;
  return own != ncclSuccess ? own : fabric.network_error();
}

void Communicator::Interrupt() {
  fabric.Interrupt();
  if (transport() != nullptr) transport()->Interrupt();
  const std::lock_guard lock(mutex_);
  changed_.notify_all();
}

void Communicator::AwaitKernels() {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [this] { return kernels_finished_ == kernels_issued_; });
}

void Communicator::AwaitGraphs() {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [this] { return plans_ == 0 || fabric.interrupted(); });
}

void Communicator::Leave(bool wait) {
  if (transport() != nullptr && wait) transport()->Drain();
  fabric.Depart(wait);
  if (transport() != nullptr) transport()->Close();
}

ncclComm_t NewHandle(SharedCommunicator communicator) {
  const std::lock_guard lock(Handles().mutex);
  if (Handles().released.empty()) Handles().released.push_back(new ncclComm);
  ncclComm_t handle = Handles().released.back();
  Handles().released.pop_back();
  Handles().in_use[handle] = std::move(communicator);
  return handle;
}

void ReleaseHandle(ncclComm_t handle) {
  const std::lock_guard lock(Handles().mutex);
  if (Handles().in_use.erase(handle) != 0) Handles().released.push_back(handle);
}

SharedCommunicator FindCommunicator(ncclComm_t handle, const char* function) {
  const std::lock_guard lock(Handles().mutex);
  if (const auto found = Handles().in_use.find(handle); found != Handles().in_use.end()) {
    return found->second;
  }
  if (handle == nullptr) {
    Warn(ncclInvalidArgument, "%s : comm argument is NULL", function);
  } else {
    Warn(ncclInvalidArgument, "Error: corrupted comm object detected");
  }
  return nullptr;
}

SharedCommunicator FindReadyCommunicator(ncclComm_t handle, const char* function,
                                         ncclResult_t* error) {
  SharedCommunicator communicator = FindCommunicator(handle, function);
  *error = communicator ? communicator->AsyncError() : ncclInvalidArgument;
  if (*error == ncclInProgress) {
    *error = Warn(ncclInvalidArgument,
                  "Attempt to use communicator before the previous operation returned ncclSuccess");
  }
  return *error == ncclSuccess ? communicator : nullptr;
}

}  // namespace ncclspy::sim
