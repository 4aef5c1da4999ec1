#include "interpose/record/timing.h"

#include "interpose/base/clock.h"
#include "interpose/record/recorder.h"

namespace ncclspy::preload {
namespace {

// Neither markers nor kernel events come with a time, so they are sampled once a millisecond.
constexpr int kGpuSamplesPerBeat = 10;

void KeepTime(void* argument) {
  Recorder& recorder = *static_cast<Recorder*>(argument);
  const bool has_markers = recorder.gpu.enabled();
  // Before the events are read, which then include every launch that the GPU has reached.
  const GpuPosition gpu = has_markers ? recorder.gpu.Position() : recorder.links.Position();
  const uint64_t now = Now();
  for (TimingEvent event; recorder.events.Take(now, &event);) recorder.timekeeper.Note(event);
  if (gpu.reached != 0) recorder.timekeeper.Sample(now, gpu);
}

}  // namespace

void OpenEventQueue(ThreadState& thread) {
  if (!thread.recorder->events.Open(thread.events))
    thread.recorder->file.CountLoss(segment::kThreadsUntimed);
}

void GpuWait::Before(const Invocation& invocation) {
  if (Ignores() || Recorder::Current() == nullptr) return;
  if (ThreadState* thread = ThreadState::Get(invocation.library, false))
    began_ = thread->clock.Read();
}

void GpuWait::After(const Invocation&, int) const {
  ThreadState* thread = ThreadState::Current();
  if (thread == nullptr || began_ == 0) return;
  const uint64_t now = thread->clock.Read();
  const uint64_t waited = now > began_ ? now - began_ : 0;
  if (kind_ == kMayBlock && waited < kShortestWait) return;
  PostEvent(*thread,
            {.time = now,
             .value = waited,
             .kind = kind_ == kSynchronizes ? TimingEvent::kGpuWait : TimingEvent::kOtherWait});
}

Chore BeginTiming(Recorder& recorder) {
  using enum segment::SectionKind;
  const SegmentFile& file = recorder.file;
  recorder.timekeeper.Init(
      {file.table<segment::StepTimes>(kSteps), file.table<segment::StepTimes>(kStepWindows),
       file.table<segment::SiteTimes>(kSiteTimes)},
      file.table<segment::SiteTimes>(kGpuSiteTimes), file.process().losses);
  return {KeepTime, &recorder, recorder.timekeeper.times_gpu() ? kGpuSamplesPerBeat : 1};
}

}  // namespace ncclspy::preload
