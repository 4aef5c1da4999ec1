#include "interpose/record/gloo.h"

#include <algorithm>
#include <cstdio>

#include "interpose/base/clock.h"
#include "interpose/record/lifecycle.h"
#include "interpose/record/recorder.h"
#include "interpose/record/store.h"

namespace ncclspy::preload {
namespace {

constexpr uint8_t kProgressFlags = segment::kUnfinished | segment::kFinished | segment::kBroken;

PendingCall& PendingOf(OpenCall open) { return open.thread->pending[open.pending]; }

// None if the group is not listed.
OpenCall EnterOnGroup(const FrameState& caller, void* group, const segment::Call& call) {
  ThreadState* thread =
      Recorder::Current() != nullptr ? ThreadState::Get(kTorchLibrary, false) : nullptr;
  Communicator* communicator = thread != nullptr ? FindForCall(*thread, group) : nullptr;
  if (communicator == nullptr) return {};
  PendingCall& pending =
      NewPending(*thread, nullptr, BeginCall(*thread, caller), communicator, call);
  pending.stream = nullptr;
  EnterPending(*thread, pending, Now());
  return {thread, thread->pending_count - 1};
}

// Returns the call, if its record is still kept.
segment::Call SetProgress(const GlooWorks::Entry& entry, uint8_t progress) {
  const LockedCommunicator held(entry.communicator, entry.communicator_id);
  if (!held || entry.slot == nullptr || entry.slot->version != entry.slot_version) return {};
  if (progress > segment::kUnfinished) Store(entry.slot->returned, Now());
  Store(entry.slot->flags, (entry.slot->flags & ~kProgressFlags) | progress);
  return *entry.slot;
}

// A work without a call is entered too, as it may have the address of an earlier one.
void FollowWork(const void* work, OpenCall open) {
  Recorder* recorder = Recorder::Current();
  GlooWorks::Entry evicted;
  if (recorder == nullptr ||
      recorder->gloo_works.Add(work, open ? &PendingOf(open) : nullptr, &evicted))
    return;
  SetProgress(evicted, 0);
  recorder->file.CountLoss(segment::kGlooWorksDropped);
}

}  // namespace

OpenCall EnterGlooCreation(const FrameState& caller, void* group, int rank, int size,
                           const void* store, const char* key) {
  ThreadState* thread = ThreadState::Get(kTorchLibrary, true);
  if (thread == nullptr) return {};
  Recorder& recorder = *thread->recorder;
  const CallSite site = BeginCall(*thread, caller);
  segment::Communicator record = {.flags = segment::kGloo,
                                  .size = size,
                                  .rank = rank,
                                  .created = Now(),
                                  .device = -1,
                                  .stack = site.stack};
  const size_t prefix = BaseName(key) - key;  // The last part is this rank's own.
  const size_t shown = std::min(prefix, sizeof(record.name) - 1);
  std::memcpy(record.name, key + prefix - shown, shown);
  // Names start afresh after destroy_process_group.
  record.base_key = Mix(MeetAtStore(recorder, store), HashBytes(key, prefix));
  record.ordinal = recorder.registry.CountOccurrence(record.base_key | 1);
  record.key = segment::DeriveKey(record.base_key, record.origin, record.ordinal, 0);

  Communicator* created = recorder.registry.Add(record, kTorchLibrary, nullptr);
  PendingCall& pending =
      NewPending(*thread, nullptr, site, created, ManagementArguments(segment::Op::kInit, size));
  pending.creation = {created, pending.call.communicator};
  if (created != nullptr) {
    Store(created->described, true);
    recorder.registry.Bind(*created, pending.call.communicator, group);
  }
  EnterPending(*thread, pending, Now());
  return {thread, thread->pending_count - 1};
}

void LeaveGlooCreation(OpenCall open, bool returned) {
  if (!open) return;
  if (const LockedCommunicator held{PendingOf(open)}; held && returned)
    MarkReady(*held->record, Now());
  // It did wait, so it is not discarded.
  Settle(*open.thread, open.pending, nullptr,
         returned ? segment::CallState::kAccepted : segment::CallState::kFailed,
         returned ? kSuccess : kRemoteError, Now());
}

OpenCall EnterGlooDestruction(const FrameState& caller, void* group) {
  const OpenCall open = EnterOnGroup(caller, group, ManagementArguments(segment::Op::kDestroy, 0));
  if (open) BeginTeardown(PendingOf(open));
  return open;
}

void LeaveGlooCall(OpenCall open, bool returned) {
  if (!open) return;
  Settle(*open.thread, open.pending, nullptr,
         returned ? segment::CallState::kAccepted : segment::CallState::kDiscarded, kSuccess,
         Now());
}

void RecordGlooCollective(const FrameState& caller, void* group, segment::Call call,
                          const void* work) {
  call.flags = segment::kUnfinished;
  const OpenCall open = EnterOnGroup(caller, group, call);
  FollowWork(work, open);
  LeaveGlooCall(open, true);
}

OpenCall EnterGlooTransfer(const FrameState& caller, void* group, const segment::Call& call) {
  const OpenCall open = EnterOnGroup(caller, group, call);
  if (open && call.peer < 0) {
    if (const LockedCommunicator held{PendingOf(open)}) held->SetFlag(segment::kAnySource);
  }
  return open;
}

void LeaveGlooTransfer(OpenCall open, const void* work) {
  if (work != nullptr) FollowWork(work, open);
  LeaveGlooCall(open, work != nullptr);
}

void NoteGlooWork(const void* work, segment::CallFlags progress) {
  Recorder* recorder = Recorder::Current();
  if (recorder == nullptr) return;
  const segment::Call call =
      SetProgress(recorder->gloo_works.Find(work, progress != segment::kUnfinished), progress);
  if (progress != segment::kBroken || call.communicator == 0) return;
  recorder->errors.Add({.communicator = call.communicator,
                        .result = kRemoteError,
                        .stack = call.stack,
                        .op = call.op},
                       kTorchLibrary);
}

void StateUnknownTorch() {
  Recorder::Start(kTorchLibrary, true);
  Recorder::CountLossOfProcess(segment::kTorchUnknown);
}

}  // namespace ncclspy::preload
