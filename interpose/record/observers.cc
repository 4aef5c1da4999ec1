#include "interpose/record/observers.h"

#include "interpose/record/lifecycle.h"
#include "interpose/record/recorder.h"

namespace ncclspy::preload {
namespace {

using segment::CallState;
using segment::Op;

constexpr int kUnhandledCudaError = 1;

uint8_t Narrow(int value) {
  return value >= 0 && value < segment::kNotApplicable ? value : segment::kNotApplicable;
}

uint8_t NarrowReduction(int reduction) {
  return reduction >= segment::kCustomReduction ? segment::kCustomReduction : Narrow(reduction);
}

// An RCCL AllToAllv has no single count.
bool IsDroppedByNccl(Op op, size_t count) { return count == 0 && op < Op::kAllToAllV; }

[[gnu::cold, gnu::noinline]] void NoteCapture(const CudaDriver& driver, PendingCall& pending) {
  pending.call.flags |= segment::kCaptured;
  int status = 0;
  if (driver.stream_capture_info == nullptr ||
      driver.stream_capture_info(pending.stream, &status, &pending.capture.id,
                                 &pending.capture.graph, nullptr, nullptr) != 0) {
    pending.capture = {};
  }
}

// A GroupEnd or a graph launch is shown as its last call under another op.
void PinAs(ThreadState& thread, Op op, const PendingCall& last) {
  segment::Call call = last.call;
  call.op = op;
  call.state = CallState::kInCall;
  PinCall(thread, call);
}

}  // namespace

// The job's own work has emptied the nearest caches by the time of each call, so the path of a data
// call is compiled into one straight run of code on the way in, and one on the way out.
[[gnu::hot, gnu::flatten, gnu::noinline]] void DataCall::Before(const Invocation& invocation) {
  thread_ = ThreadState::Get(invocation.library, false);
  if (thread_ == nullptr) return;
  ThreadState& thread = *thread_;
  Communicator* communicator = FindForCall(thread, comm_);
  if (communicator != nullptr && !Load(communicator->described)) [[unlikely]] {
    Describe(*thread.recorder, *communicator, comm_);
  }
  if (communicator != nullptr) [[likely]] {
    communicator->Prefetch();
  }
  const CallSite site = BeginCall(thread, invocation.caller);
  PendingCall& pending = NewPending(thread, &invocation.library, site, communicator,
                                    {.op = op_,
                                     .count = count_,
                                     .peer = peer_,
                                     .dtype = Narrow(dtype_),
                                     .reduction = NarrowReduction(reduction_)});
  pending.stream = stream_;
  const CudaDriver* driver = communicator != nullptr ? Load(communicator->driver) : nullptr;
  if (IsDroppedByNccl(op_, count_)) [[unlikely]] {
    pending.call.flags |= segment::kZeroCount;
  } else if (IsCapturing(driver, stream_)) [[unlikely]] {
    NoteCapture(*driver, pending);
  }
  EnterPending(thread, pending, thread.clock.Read());
  PinCall(thread, pending.call);
  if (thread.recorder->gpu.enabled() && pending.call.group == 0) [[unlikely]] {
    thread.recorder->gpu.MarkStart(&pending, &pending + 1, nullptr, thread.markers);
  }
}

void ManagementCall::Before(const Invocation& invocation) {
  // NCCL does nothing for these, and frameworks call them so.
  if (comm_ == nullptr && IsTeardown(op_)) return;
  thread_ = ThreadState::Get(invocation.library, false);
  if (thread_ == nullptr) return;
  ThreadState& thread = *thread_;
  const CallSite site = BeginCall(thread, invocation.caller);
  PendingCall& pending = NewPending(thread, &invocation.library, site, FindForCall(thread, comm_),
                                    ManagementArguments(op_, count_));
  EnterPending(thread, pending, thread.clock.Read());
  PinCall(thread, pending.call);
  if (op_ == Op::kAbort || op_ == Op::kRevoke) FreezeProgress(*thread.recorder, pending);
  if (IsTeardown(op_)) BeginTeardown(pending);
}

void GroupStart::After(const Invocation& invocation, int result) {
  if (Succeeded(result)) ++GroupOf(invocation.library).depth;
}

// The group is closed on entry, as NCCL closes it whatever it returns.
void GroupEnd::Before(const Invocation& invocation) {
  OpenGroup& group = GroupOf(invocation.library);
  if (group.depth == 0) return;
  if (--group.depth != 0) return;
  group.number = 0;
  ThreadState* thread = ThreadState::Current();
  if (thread == nullptr) return;
  PendingCall* const end = thread->pending + thread->pending_count;
  for (const PendingCall* last = end; last != thread->pending && thread_ == nullptr;) {
    if ((--last)->library != &invocation.library) continue;
    thread_ = thread;
    thread->call_begin = 0;
    thread->markers.count = 0;
    PinAs(*thread, Op::kGroupEnd, *last);
  }
  if (thread_ != nullptr && !simulated_ && thread->recorder->gpu.enabled()) {
    thread->recorder->gpu.MarkStart(thread->pending, end, &invocation.library, thread->markers);
  }
}

void GroupEnd::After(const Invocation& invocation, int result) {
  if (!is_recording()) return;
  CallState state = simulated_ ? CallState::kDiscarded : CallState::kAccepted;
  if (!Succeeded(result)) {
    state = CallState::kFailed;
    LogPinnedError(*thread_, invocation.library, result);
  }
  const uint64_t now = thread_->clock.Read();
  Settle(*thread_, 0, &invocation.library, state, result, now);
  UnpinCall(*thread_, state, result, now);
}

void GraphLaunch::Before(const Invocation& invocation) {
  Recorder* recorder = Recorder::Current();
  if (recorder == nullptr || recorder->graphs.empty() || !recorder->graphs.Holds(executable_))
    return;
  thread_ = ThreadState::Get(invocation.library, false);
  if (thread_ == nullptr) return;
  ThreadState& thread = *thread_;
  const CallSite site = BeginCall(thread, invocation.caller);
  // Settling a captured call takes the graphs' lock, so none may be left to settle under it.
  ReservePending(thread, ThreadState::kMostPending);
  const uint64_t now = thread.clock.Read();
  uint32_t captured_group = 0;
  recorder->graphs.ForEachCall(executable_, [&](const Graphs::CapturedCall& captured) {
    const segment::Call& call = captured.call;
    if (Load(captured.communicator->id) != call.communicator) return;
    if (call.group != 0 && call.group != captured_group) ++thread.last_group;
    captured_group = call.group;
    PendingCall& pending = NewPending(thread, nullptr, site, captured.communicator,
                                      {.flags = segment::kFromGraph,
                                       .op = call.op,
                                       .count = call.count,
                                       .peer = call.peer,
                                       .group = call.group != 0 ? thread.last_group : 0,
                                       .graph = call.graph,
                                       .dtype = call.dtype,
                                       .reduction = call.reduction});
    pending.stream = stream_;
    EnterPending(thread, pending, now);
  });
  if (thread.pending_count == thread.call_begin) {
    thread_ = nullptr;
    return;
  }
  PendingCall* const end = thread.pending + thread.pending_count;
  PinAs(thread, Op::kGraphLaunch, end[-1]);
  if (recorder->gpu.enabled()) {
    recorder->gpu.MarkStart(thread.pending + thread.call_begin, end, nullptr, thread.markers);
  }
}

void GraphLaunch::After(const Invocation&, int result) {
  if (!is_recording()) return;
  const CallState state = result == 0 ? CallState::kAccepted : CallState::kFailed;
  const int nccl_result = result == 0 ? kSuccess : kUnhandledCudaError;
  const uint64_t now = thread_->clock.Read();
  Settle(*thread_, thread_->call_begin, nullptr, state, nccl_result, now);
  UnpinCall(*thread_, state, nccl_result, now);
}

// A handle is forgotten before it is freed, since another thread may get its address at once.
void GraphChange::Before(const Invocation&) const {
  Recorder* recorder = Recorder::Current();
  if (recorder == nullptr || recorder->graphs.empty()) return;
  if (kind == kDestroyGraph) recorder->graphs.DestroyGraph(*subject);
  if (kind == kDestroyExecutable) recorder->graphs.DestroyExecutable(*subject);
}

void GraphChange::After(const Invocation&, int result) const {
  Recorder* recorder = Recorder::Current();
  if (recorder == nullptr || recorder->graphs.empty() || result != 0 || subject == nullptr) return;
  if (kind == kAttach) recorder->graphs.Attach(*subject, source);
  if (kind == kClone) recorder->graphs.CloneGraph(*subject, source);
}

}  // namespace ncclspy::preload
