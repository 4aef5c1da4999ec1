#include "interpose/record/creation.h"

#include <algorithm>
#include <cstdlib>

#include "interpose/base/clock.h"
#include "interpose/base/host_state.h"
#include "interpose/base/settings.h"
#include "interpose/base/warn.h"
#include "interpose/record/lifecycle.h"
#include "interpose/record/recorder.h"
#include "interpose/segment/environment.h"

namespace ncclspy::preload {
namespace {

using segment::Op;
using segment::Origin;

constexpr int kMostDevicesOfInitAll = 1024;

uint64_t HashId(const UniqueId* id) { return id != nullptr ? HashBytes(id, sizeof(*id)) : 0; }

// NCCL sorts the list, so ranks may give it in any order.
uint64_t HashExclusions(const int* ranks, int count) {
  uint64_t sum = 0;
  for (int i = 0; ranks != nullptr && i < count; ++i) sum += segment::HashExcluded(ranks[i]);
  return sum;
}

bool HasField(const CommConfig* config, size_t end_offset) {
  return config != nullptr && config->magic == kConfigMagic && config->size >= end_offset;
}

bool IsNonBlocking(const CommConfig* config, bool parent_is_non_blocking) {
  if (const char* forced = getenv("NCCL_COMM_BLOCKING")) {
    if (*forced == '0' || *forced == '1') return *forced == '0';
  }
  if (config == nullptr) return parent_is_non_blocking;
  return parent_is_non_blocking ||
         (HasField(config, offsetof(CommConfig, unused)) && config->blocking == 0);
}

void SetKey(segment::Communicator& record, uint64_t base_key, uint64_t ordinal, uint64_t detail) {
  record.base_key = base_key;
  record.ordinal = ordinal;
  record.detail = detail;
  record.key = segment::DeriveKey(base_key, record.origin, ordinal, detail);
}

const CudaDriver* DriverFor(const Library& library) {
  return library.is_rccl ? nullptr : FindCudaDriver();
}

void WarnIfTooOldToProfile(int version) {
  if (version == 0 || version >= segment::kOldestProfiledNccl || !WantsTransport()) return;
  Warn(Cause::kProfiler, "not counting transport steps: that needs NCCL 2.27, and this is %d.%d",
       version / 10000, version / 100 % 100);
}

}  // namespace

segment::Communicator Creation::NewRecord(const Library& library, CallSite site) const {
  segment::Communicator record = {.origin = arguments_.origin,
                                  .size = std::max(arguments_.size, 0),
                                  .rank = std::max(arguments_.rank, -1),
                                  .created = Now(),
                                  .device = -1,
                                  .stack = site.stack};
  if (IsNonBlocking(arguments_.config, false)) record.flags = segment::kNonBlocking;
  if (HasField(arguments_.config, sizeof(CommConfig)))
    CopyText(record.name, arguments_.config->name);
  if (library.get_version != nullptr) library.get_version(&record.nccl_version);
  WarnIfTooOldToProfile(record.nccl_version);
  return record;
}

void Creation::Enter(PendingCall& pending, Communicator* created, CommHandle* out,
                     uint64_t occurrence_key) {
  pending.creation = {created, created != nullptr ? Load(created->id) : 0, out, occurrence_key};
  if (created != nullptr) Store(created->creator, thread_->id);
  EnterPending(*thread_, pending, Now());
  PinCall(*thread_, pending.call);
}

void Creation::EnterRoot(const Library& library, CallSite site) {
  Registry& registry = thread_->recorder->registry;
  segment::Communicator record = NewRecord(library, site);
  const uint64_t id_hash = HashId(arguments_.id);
  // With NCCL_COMM_ID a subgroup has the world's id, and only its size tells the two apart.
  const bool id_is_constant =
      arguments_.origin == Origin::kInit && getenv("NCCL_COMM_ID") != nullptr;
  const uint64_t detail = id_is_constant ? record.size : 0;
  const uint64_t occurrence_key = Mix(Mix(id_hash, arguments_.rank), detail) | 1;
  SetKey(record, id_hash, registry.CountOccurrence(occurrence_key), detail);
  const CudaDriver* driver = DriverFor(library);
  DescribeGpu(driver, CurrentDevice(driver), record);
  Communicator* created = registry.Add(record, library, arguments_.out);
  const Op op = arguments_.origin == Origin::kGrow ? Op::kGrow : Op::kInit;
  Enter(NewPending(*thread_, &library, site, created, ManagementArguments(op, record.size)),
        created, arguments_.out, occurrence_key);
}

void Creation::EnterAll(const Library& library, CallSite site) {
  if (arguments_.out == nullptr || arguments_.size <= 0 ||
      arguments_.size > kMostDevicesOfInitAll) {
    Enter(NewPending(*thread_, &library, site, nullptr, ManagementArguments(Op::kInit, 0)), nullptr,
          nullptr, 0);
    return;
  }
  Registry& registry = thread_->recorder->registry;
  const segment::Process& process = thread_->recorder->file.process();
  const uint64_t process_key = Mix(Mix(HashText(process.boot_id), process.started), process.pid);
  const uint64_t ordinal = registry.CountOccurrence(process_key);
  ReservePending(*thread_, arguments_.size);
  for (int rank = 0; rank < arguments_.size; ++rank) {
    segment::Communicator record = NewRecord(library, site);
    record.rank = rank;
    SetKey(record, process_key, ordinal, 0);
    DescribeGpu(DriverFor(library), arguments_.list != nullptr ? arguments_.list[rank] : rank,
                record);
    Communicator* created = registry.Add(record, library, arguments_.out + rank);
    Enter(
        NewPending(*thread_, &library, site, created, ManagementArguments(Op::kInit, record.size)),
        created, arguments_.out + rank, 0);
  }
}

void Creation::EnterChild(const Library& library, CallSite site) {
  Registry& registry = thread_->recorder->registry;
  const Origin origin = arguments_.origin;
  const Op op = origin == Origin::kSplit    ? Op::kSplit
                : origin == Origin::kShrink ? Op::kShrink
                                            : Op::kGrow;
  segment::Communicator record = NewRecord(library, site);
  PendingCall& pending =
      NewPending(*thread_, &library, site, FindForCall(*thread_, arguments_.parent),
                 ManagementArguments(
                     op, std::max(op == Op::kShrink ? arguments_.list_size : arguments_.size, 0)));
  if (op == Op::kSplit) pending.call.peer = arguments_.color;
  if (arguments_.aborts_parent) FreezeProgress(*thread_->recorder, pending);

  segment::Communicator parent;
  uint64_t ordinal = 0;
  uint64_t id_hash = HashId(arguments_.id);
  if (const LockedCommunicator held{pending}) {
    if (op == Op::kSplit) {
      ordinal = pending.call.index = held->record->splits + 1;
      Store(held->record->splits, ordinal);
    } else if (op == Op::kGrow) {
      ordinal = ++held->grows;
      if (id_hash == 0) id_hash = held->grow_id_hash;
      held->grow_id_hash = 0;
    }
    parent = *held->record;
  } else {
    if (arguments_.parent != nullptr)
      thread_->recorder->file.CountLoss(segment::kCommunicatorsDropped);
    Enter(pending, nullptr, nullptr, 0);
    return;
  }

  uint64_t detail = static_cast<uint32_t>(arguments_.color);
  uint64_t occurrence_key = 0;
  if (op == Op::kShrink) {
    detail = HashExclusions(arguments_.list, arguments_.list_size);
    occurrence_key = Mix(Mix(parent.key, parent.id), detail) | 1;
    ordinal = registry.CountOccurrence(occurrence_key);
  } else if (op == Op::kGrow) {
    record.rank = parent.rank;
    if (id_hash != 0) record.newcomer_key = segment::DeriveKey(id_hash, Origin::kGrow, 1, 0);
  }
  SetKey(record, parent.key, ordinal, detail);
  record.parent_id = parent.id;
  if (IsNonBlocking(arguments_.config, (parent.flags & segment::kNonBlocking) != 0)) {
    record.flags = segment::kNonBlocking;
  }
  DescribeGpu(DriverFor(library), parent.device, record);
  const bool joins = op != Op::kSplit || arguments_.color != kNoColor;
  Enter(pending, joins ? registry.Add(record, library, arguments_.out) : nullptr, arguments_.out,
        occurrence_key);
}

void Creation::Before(const Invocation& invocation) {
  thread_ = ThreadState::Get(invocation.library, true);
  if (thread_ == nullptr) return;
  const KeepHostState keep;
  Recorder& recorder = *thread_->recorder;
  recorder.WatchPython();
  // The segment may date from the rendezvous, and NCCL reads its settings only now.
  if (!__atomic_exchange_n(&recorder.has_called_nccl, true, __ATOMIC_ACQ_REL))
    UpdateNcclSettings(recorder.file.table<char>(segment::SectionKind::kEnvironment));
  const CallSite site = BeginCall(*thread_, invocation.caller);
  const Origin origin = arguments_.origin;
  if (origin == Origin::kInitAll) {
    EnterAll(invocation.library, site);
  } else if (origin == Origin::kInit || (origin == Origin::kGrow && arguments_.parent == nullptr)) {
    EnterRoot(invocation.library, site);
  } else {
    EnterChild(invocation.library, site);
  }
}

// Init and Grow have stored the handle by now, even in a group. Split and Shrink may not have.
void Creation::After(const Invocation& invocation, int result) {
  if (!is_recording()) return;
  const bool stored = arguments_.origin != Origin::kSplit && arguments_.origin != Origin::kShrink;
  for (uint32_t i = thread_->call_begin; stored && Succeeded(result) && i < thread_->pending_count;
       ++i) {
    const PendingCall::Creation& creation = thread_->pending[i].creation;
    if (creation.communicator == nullptr || creation.out == nullptr) continue;
    if (CommHandle handle = Load(*creation.out)) {
      thread_->recorder->registry.Bind(*creation.communicator, creation.id, handle);
    }
  }
  EndCall(*thread_, invocation.library, result);
}

void GrowId::After(const Invocation&, int result) const {
  Recorder* recorder = Recorder::Current();
  Communicator* communicator = recorder != nullptr ? recorder->registry.Find(parent) : nullptr;
  if (communicator == nullptr || !Succeeded(result)) return;
  const Locked locked(communicator->lock);
  communicator->grow_id_hash = HashId(id);
}

}  // namespace ncclspy::preload
