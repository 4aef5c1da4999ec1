#include "interpose/record/calls.h"

#include <algorithm>

#include "interpose/base/clock.h"
#include "interpose/record/lifecycle.h"
#include "interpose/record/recorder.h"
#include "interpose/record/timing.h"

namespace ncclspy::preload {
namespace {

using segment::CallState;

[[gnu::tls_model(
    "initial-exec")]] constinit thread_local OpenGroup open_groups[kMostLibraries] = {};

// Otherwise the compiler works the address out again after each atomic store, in a fifth more code.
PendingCall& PendingAt(ThreadState& thread, uint32_t position) {
  PendingCall* pending = &thread.pending[position];
  asm("" : "+r"(pending));
  return *pending;
}

bool UsesStream(segment::Op op) { return op <= segment::Op::kWaitSignal; }
bool IsBetweenPeers(segment::Op op) { return op >= segment::Op::kSend && UsesStream(op); }

bool TakesIndex(const segment::Call& call) {
  return (call.op <= segment::Op::kRecv || segment::IsCollective(call.op)) &&
         (call.flags & (segment::kCaptured | segment::kZeroCount)) == 0;
}

uint16_t StreamIdFor(Communicator& communicator, StreamHandle stream, ThreadState& thread) {
  if (communicator.last_stream_id == 0 || communicator.last_stream != stream ||
      IsPerThreadStream(stream)) [[unlikely]] {
    communicator.last_stream = stream;
    communicator.last_stream_id = thread.recorder->streams.IdOf(stream, thread.id);
    if (communicator.last_stream_id == 0) thread.recorder->file.CountLoss(segment::kStreamsDropped);
  }
  return communicator.last_stream_id;
}

// Copies the fields that change on return, the state last.
void UpdateRecord(segment::Call& slot, const segment::Call& call) {
  Store(slot.index, call.index);
  Store(slot.returned, call.returned);
  Store(slot.result, call.result);
  Store(slot.state, call.state);
}

void UpdateSlot(const PendingCall& pending) {
  if (pending.slot != nullptr && pending.slot->version == pending.slot_version) [[likely]] {
    UpdateRecord(*pending.slot, pending.call);
  }
}

void SettleOne(ThreadState& thread, PendingCall& pending, CallState state, int result,
               uint64_t now) {
  segment::Call& call = pending.call;
  call.state = state;
  call.result = static_cast<uint8_t>(result);
  call.returned = std::max(now, call.entered);
  if (const LockedCommunicator held{pending}) [[likely]] {
    if (pending.sequence != nullptr && state == CallState::kAccepted) [[likely]] {
      pending.sequence->Accept(call, pending.site_symbol, thread.recorder->pools.history);
    } else if (pending.sequence != nullptr) {
      pending.sequence->Withdraw();
    }
    UpdateSlot(pending);
  }
  if (!UsesStream(call.op)) [[unlikely]] {
    SettleManagement(thread, pending);
  } else if ((call.flags & segment::kCaptured) != 0 && state == CallState::kAccepted) [[unlikely]] {
    thread.recorder->graphs.AddCall(pending);
  }
}

void LeaveInGroup(ThreadState& thread, int result) {
  for (uint32_t i = thread.call_begin; i < thread.pending_count; ++i) {
    PendingCall& pending = thread.pending[i];
    pending.call.state = CallState::kInGroup;
    if (const LockedCommunicator held{pending}) UpdateSlot(pending);
  }
  UnpinCall(thread, CallState::kInGroup, result, 0);
}

[[gnu::noinline]] void EndUnusualCall(ThreadState& thread, const Library& library, int result) {
  if (!Succeeded(result)) {
    LogPinnedError(thread, library, result);
  } else if (GroupOf(library).depth != 0) {
    LeaveInGroup(thread, result);
    return;
  }
  const CallState state = Succeeded(result) ? CallState::kAccepted : CallState::kFailed;
  const uint64_t now = thread.clock.Read();
  Settle(thread, thread.call_begin, nullptr, state, result, now);
  UnpinCall(thread, state, result, now);
}

// One branch for both rare cases: with two, GCC takes the rest of the call for cold code.
[[gnu::cold, gnu::noinline]] CallSite NoteUnusualSite(ThreadState& thread, CallSite site) {
  Recorder& recorder = *thread.recorder;
  if (site.flags != 0 && !recorder.exceptions.NoteHandled(thread.last_entered)) site.flags = 0;
  if (site.stack == 0) recorder.file.CountLoss(segment::kStacksDropped);
  return site;
}

}  // namespace

void LogPinnedError(ThreadState& thread, const Library& library, int result) {
  const segment::Call& call = *thread.pinned;
  thread.recorder->errors.Add(
      {.communicator = call.communicator, .result = result, .stack = call.stack, .op = call.op},
      library);
}

OpenGroup& GroupOf(const Library& library) { return open_groups[library.index]; }

Communicator* FindForCall(ThreadState& thread, CommHandle handle) {
  Communicator*& communicator = thread.last_communicator;
  if (Communicator* last = communicator; last != nullptr && handle != nullptr) [[likely]] {
    if (Load(last->handle) == handle) [[likely]] {
      return last;
    }
  }
  communicator = thread.recorder->registry.Find(handle);
  if (communicator == nullptr && handle != nullptr) [[unlikely]] {
    thread.recorder->file.CountLoss(segment::kCallsOnUnknownHandle);
  }
  return communicator;
}

CallSite BeginCall(ThreadState& thread, const FrameState& caller) {
  Recorder& recorder = *thread.recorder;
  thread.call_begin = thread.pending_count;
  thread.markers.count = 0;
  CallSite site = thread.sites.Find(caller, recorder.stacks, Load(*thread.backward_stack));
  if (site.flags != 0 || site.stack == 0) [[unlikely]] {
    site = NoteUnusualSite(thread, site);
  }
  if (site.has_python) [[likely]] {
    Store(recorder.last_python_stack, site.stack);
  }
  return site;
}

void ReservePending(ThreadState& thread, uint32_t count) {
  if (thread.pending_count == 0 || thread.pending_count + count <= ThreadState::kMostPending)
    return;
  AtomicAdd(thread.recorder->file.process().losses[segment::kGroupsOverflowed],
            thread.pending_count);
  Settle(thread, 0, nullptr, CallState::kAccepted, kSuccess, Now());
  thread.call_begin = 0;
}

PendingCall& NewPending(ThreadState& thread, const Library* library, CallSite site,
                        Communicator* communicator, const segment::Call& arguments) {
  if (thread.pending_count == ThreadState::kMostPending) ReservePending(thread, 1);
  PendingCall& pending = PendingAt(thread, thread.pending_count++);
  segment::Call& call = pending.call = arguments;
  call.communicator = communicator != nullptr ? Load(communicator->id) : 0;
  call.flags |= site.flags;
  call.thread = thread.id;
  call.stack = site.stack;
  call.earlier_python_stack = site.has_python ? 0 : Load(thread.recorder->last_python_stack);
  if (library != nullptr && GroupOf(*library).depth != 0) [[unlikely]] {
    OpenGroup& group = GroupOf(*library);
    while (group.number == 0) group.number = ++thread.last_group;
    call.group = group.number;
  }
  pending.communicator = call.communicator != 0 ? communicator : nullptr;
  pending.sequence = nullptr;
  pending.slot = nullptr;
  pending.site_symbol = site.symbol;
  pending.library = library;
  return pending;
}

void EnterPending(ThreadState& thread, PendingCall& pending, uint64_t now) {
  segment::Call& call = pending.call;
  call.entered = std::max(now, thread.last_entered + 1);
  if (const LockedCommunicator held{pending}) [[likely]] {
    CommunicatorPools& pools = thread.recorder->pools;
    held->last_entered = call.entered = std::max(call.entered, held->last_entered + 1);
    if (UsesStream(call.op)) [[likely]] {
      call.stream = StreamIdFor(*held, pending.stream, thread);
    }
    if (TakesIndex(call)) [[likely]] {
      pending.sequence = held->SequenceFor(call, pools);
    }
    if (pending.sequence != nullptr) [[likely]] {
      call.index = pending.sequence->Issue(call.entered);
    }
    pending.slot = (IsBetweenPeers(call.op) ? held->peer_ring : held->ring).NextSlot(pools.calls);
    if (pending.slot != nullptr) [[likely]] {
      pending.slot_version = Publish(*pending.slot, call);
    } else {
      pools.file->CountLoss(segment::kCallRecordsDropped);
    }
    held->CountSite(call, pools);
  }
  thread.last_entered = call.entered;
  // A group or a graph is timed as its first call.
  if (&pending == thread.pending && pending.sequence != nullptr) [[likely]] {
    if (pending.library != nullptr) [[likely]] {
      PostEvent(thread, {call.entered, call.count, call.communicator, call.stack, call.op});
    } else {
      PostOtherLaunch(thread, pending);
    }
  }
}

void PinCall(ThreadState& thread, const segment::Call& call) { Publish(*thread.pinned, call); }

void UnpinCall(ThreadState& thread, CallState state, int result, uint64_t now) {
  Store(thread.pinned->returned, now);
  Store(thread.pinned->result, static_cast<uint8_t>(result));
  Store(thread.pinned->state, state);
  if (now > thread.last_entered + kShortestWait) [[unlikely]] {
    NoteBlockedCall(thread);
  }
}

[[gnu::hot, gnu::flatten, gnu::noinline]] void EndCall(ThreadState& thread, const Library& library,
                                                       int result) {
  const bool is_plain = result == kSuccess && GroupOf(library).depth == 0 &&
                        thread.markers.count == 0 && thread.pending_count == thread.call_begin + 1;
  if (!is_plain) [[unlikely]] {
    EndUnusualCall(thread, library, result);
    return;
  }
  const uint64_t now = thread.clock.Read();
  SettleOne(thread, PendingAt(thread, --thread.pending_count), CallState::kAccepted, kSuccess, now);
  UnpinCall(thread, CallState::kAccepted, kSuccess, now);
}

void Settle(ThreadState& thread, uint32_t begin, const Library* library, CallState state,
            int result, uint64_t now) {
  // A non-blocking communicator launches later, and gets its end markers when it says so.
  if (thread.markers.count != 0 && result != kInProgress) [[unlikely]] {
    if (state == CallState::kAccepted) thread.recorder->gpu.MarkEnd(thread.markers, nullptr);
    thread.markers.count = 0;
  }
  uint32_t kept = begin;
  for (uint32_t i = begin; i < thread.pending_count; ++i) {
    if (library == nullptr || thread.pending[i].library == library) {
      SettleOne(thread, thread.pending[i], state, result, now);
    } else {
      thread.pending[kept++] = thread.pending[i];
    }
  }
  thread.pending_count = kept;
}

void DiscardPending(ThreadState& thread, uint32_t begin) {
  const uint64_t now = thread.clock.Read();
  Settle(thread, std::min(begin, thread.pending_count), nullptr, CallState::kDiscarded, kSuccess,
         now);
  if (thread.pinned->state == CallState::kInCall)
    UnpinCall(thread, CallState::kDiscarded, kSuccess, now);
}

}  // namespace ncclspy::preload
