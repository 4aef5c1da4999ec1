#include "interpose/record/timing.h"

#include "interpose/base/clock.h"
#include "interpose/record/recorder.h"
#include "interpose/record/torch_call.h"

namespace ncclspy::preload {
namespace {

// Neither markers nor kernel events come with a time, so they are sampled.
bool KeepTime(void* argument) {
  Recorder& recorder = *static_cast<Recorder*>(argument);
  const bool has_markers = recorder.gpu.enabled();
  // Before the events are read, which then include every launch that the GPU has reached.
  const GpuPosition gpu = has_markers ? recorder.gpu.Position() : recorder.links.Position();
  const uint64_t now = Now();
  for (TimingEvent event; recorder.events.Take(now, &event);) recorder.timekeeper.Note(event);
  if (gpu.reached != 0) recorder.timekeeper.Sample(now, gpu);
  return recorder.timekeeper.WantsFineSamples();
}

// Those that train do. In a process that does not, the main thread and those that call NCCL do.
bool SetsThePace(const ThreadState& thread) {
  if (ThreadState::works_for_autograd || thread.has_run_backward) return true;
  return !thread.recorder->training.has_passes() &&
         (thread.is_main_thread || thread.events.queue != nullptr);
}

}  // namespace

void OpenEventQueue(ThreadState& thread) {
  if (!thread.recorder->events.Open(thread.events))
    thread.recorder->file.CountLoss(segment::kThreadsUntimed);
}

void PostOtherLaunch(ThreadState& thread, const PendingCall& pending) {
  const segment::Call& call = pending.call;
  const bool is_gloo = Load(pending.communicator->library) == &kTorchLibrary;
  if (is_gloo && !SetsThePace(thread)) return;
  PostEvent(thread, {call.entered, call.count, call.communicator, call.stack, call.op,
                     is_gloo                                   ? TimingEvent::kGlooLaunch
                     : (call.flags & segment::kFromGraph) != 0 ? TimingEvent::kGraphLaunch
                                                               : TimingEvent::kLaunch});
}

uint64_t BeginWait() {
  ThreadState* thread = ThreadState::works_for_autograd && Recorder::Current() != nullptr
                            ? ThreadState::Get(kTorchLibrary, false)
                            : ThreadState::Current();
  return thread != nullptr && SetsThePace(*thread) ? thread->clock.Read() : 0;
}

void EndWait(uint64_t began, TimingEvent::Kind kind) {
  ThreadState* thread = ThreadState::Current();
  if (thread == nullptr || began == 0) return;
  const uint64_t now = thread->clock.Read();
  const uint64_t waited = now > began ? now - began : 0;
  if (kind != TimingEvent::kOtherWait || waited >= kShortestWait)
    PostEvent(*thread, {.time = now, .value = waited, .kind = kind});
}

void NoteBlockedCall(ThreadState& thread) {
  if (SetsThePace(thread)) EndWait(thread.last_entered, TimingEvent::kOtherWait);
}

Chore BeginTiming(Recorder& recorder) {
  using enum segment::SectionKind;
  const SegmentFile& file = recorder.file;
  recorder.timekeeper.Init(
      {file.table<segment::StepTimes>(kSteps), file.table<segment::StepTimes>(kStepWindows),
       file.table<segment::SiteTimes>(kSiteTimes)},
      file.table<segment::SiteTimes>(kGpuSiteTimes), &file.process());
  return {KeepTime, &recorder};
}

}  // namespace ncclspy::preload
