#include "interpose/record/unhooked_calls.h"

#include <algorithm>

#include "interpose/base/clock.h"
#include "interpose/base/host_state.h"
#include "interpose/record/calls.h"
#include "interpose/record/lifecycle.h"
#include "interpose/record/recorder.h"

namespace ncclspy::preload {
namespace {

using segment::Op;

[[gnu::tls_model("initial-exec")]] constinit thread_local OpenGroup unhooked_group = {};

// The place of `name` in a list with a space after each, or -1.
int PlaceInList(const char* names, const char* name) {
  const size_t size = name != nullptr ? std::strlen(name) : 0;
  for (int place = 0; size != 0 && *names != '\0'; names = std::strchr(names, ' ') + 1, ++place) {
    if (std::strncmp(names, name, size) == 0 && names[size] == ' ') return place;
  }
  return -1;
}

// NCCL has no name for ncclUint8, which is the only type that it calls unknown.
uint8_t DataTypeNamed(const char* name) {
  const int place = PlaceInList(
      "ncclInt8 Unknown ncclInt32 ncclUint32 ncclInt64 ncclUint64 ncclFloat16 ncclFloat32 "
      "ncclFloat64 ncclBfloat16 ncclFloat8e4m3 ncclFloat8e5m2 ",
      name);
  return place >= 0                                               ? place
         : name != nullptr && std::strcmp(name, "ncclUint8") == 0 ? 1
                                                                  : segment::kNotApplicable;
}

Op OpNamed(const char* name) {
  // In the order of Op.
  return static_cast<Op>(1 + PlaceInList("AllReduce Broadcast Reduce AllGather ReduceScatter "
                                         "AlltoAll Gather Scatter AlltoAllv Send Recv ",
                                         name));
}

void RecordTakenCall(UnhookedCommunicator unhooked, const FrameState& caller, const char* function,
                     size_t count, const char* dtype, int peer) {
  const Op op = OpNamed(function);
  ThreadState* thread = ThreadState::Get(kUnhookedLibrary, false);
  if (thread == nullptr || op == Op::kNone) return;
  const bool has_peer = op == Op::kBroadcast || op == Op::kReduce || op == Op::kGather ||
                        op == Op::kScatter || segment::IsSendOrRecv(op);
  // NCCL may be running within a hooked call of another copy.
  const uint32_t outer_begin = thread->call_begin;
  PendingCall& pending =
      NewPending(*thread, nullptr, BeginCall(*thread, caller), unhooked.communicator,
                 {.op = op,
                  .count = count,
                  .peer = has_peer ? peer : -1,
                  .dtype = DataTypeNamed(dtype),
                  .reduction = segment::kNotApplicable});
  while (unhooked_group.depth != 0 && unhooked_group.number == 0)
    unhooked_group.number = ++thread->last_group;
  pending.call.group = unhooked_group.number;
  pending.stream = nullptr;
  const uint64_t now = thread->clock.Read();
  EnterPending(*thread, pending, now);
  Settle(*thread, thread->pending_count - 1, nullptr, segment::CallState::kAccepted, kSuccess, now);
  thread->call_begin = std::min(outer_begin, thread->pending_count);
}

UnhookedEvent NoteUnhookedCapture(UnhookedCommunicator unhooked) {
  if (const LockedCommunicator held{unhooked.communicator, unhooked.id})
    Store(held->record->unseen_graphs, held->record->unseen_graphs + 1);
  return UnhookedEvent::kCaptured;
}

}  // namespace

UnhookedCommunicator AddUnhookedCommunicator(Recorder& recorder, const ProfiledCommunicator& told) {
  recorder.WatchPython();
  const uint64_t now = Now();
  // With NCCL_COMM_ID every communicator has the same hash.
  const uint64_t ordinal =
      recorder.registry.CountOccurrence(Mix(Mix(told.hash, told.rank), told.size) | 1);
  segment::Communicator record = {
      .state = segment::CommState::kReady,
      .key = segment::DeriveKey(told.hash, segment::Origin::kInit, ordinal, told.size),
      .base_key = told.hash,
      .ordinal = ordinal,
      .detail = static_cast<uint64_t>(told.size),
      .size = told.size,
      .rank = told.rank,
      .created = now,
      .ready = now};
  CopyText(record.name, told.name);
  const CudaDriver* driver = FindCudaDriver();
  DescribeGpu(driver, CurrentDevice(driver), record);
  Communicator* added = recorder.registry.Add(record, kUnhookedLibrary, nullptr);
  return {added, added != nullptr ? Load(added->id) : 0};
}

void EndUnhookedCommunicator(UnhookedCommunicator unhooked) {
  if (const LockedCommunicator held{unhooked.communicator, unhooked.id}) {
    Store(held->record->ended, Now());
    Store(held->record->state, segment::CommState::kDestroyed);
  }
}

UnhookedEvent RecordUnhookedEvent(UnhookedCommunicator unhooked, const FrameState& caller,
                                  const ProfilerEvent& event, UnhookedEvent parent) {
  const KeepHostState keep;
  if (event.type == kGroupEvent || event.type == kGroupApiEvent) {
    ++unhooked_group.depth;
    return UnhookedEvent::kGroup;
  }
  if (event.type == kTransferApiEvent && event.As<TransferApiFields>().is_captured)
    return NoteUnhookedCapture(unhooked);
  if (event.type == kCollectiveApiEvent) {
    const auto& call = event.As<CollectiveApiFields>();
    if (call.is_captured) return NoteUnhookedCapture(unhooked);
    RecordTakenCall(unhooked, caller, call.function, call.count, call.dtype, call.root);
  }
  // These come only with the launch. But version 4 has no others, and only these name a peer.
  if (event.type == kCollectiveEvent && event.version == kOldestProfilerVersion) {
    const auto& call = event.As<CollectiveFields>();
    RecordTakenCall(unhooked, caller, call.function, call.count, call.dtype, call.root);
  }
  if (event.type == kTransferEvent && parent != UnhookedEvent::kCaptured) {
    const auto& call = event.As<TransferFields>();
    RecordTakenCall(unhooked, caller, call.function, call.count, call.dtype, call.peer);
  }
  return UnhookedEvent::kPlain;
}

void EndUnhookedGroup() {
  if (unhooked_group.depth != 0) --unhooked_group.depth;
  if (unhooked_group.depth == 0) unhooked_group.number = 0;
}

}  // namespace ncclspy::preload
