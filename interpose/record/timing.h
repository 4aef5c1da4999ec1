// Feeds the Timekeeper: from the job's threads, and from the GPU.
#pragma once

#include <cstdint>

#include "interpose/record/calls.h"
#include "interpose/segment/heartbeat.h"

namespace ncclspy::preload {

// Gives the thread its queue of events.
[[gnu::cold, gnu::noinline]] void OpenEventQueue(ThreadState& thread);

inline void PostEvent(ThreadState& thread, const TimingEvent& event) {
  if (thread.events.queue == nullptr) [[unlikely]] {
    OpenEventQueue(thread);
  }
  thread.events.queue->Post(event, thread.events.posted);
}

// For a launch that is no plain call of NCCL's.
[[gnu::noinline]] void PostOtherLaunch(ThreadState& thread, const PendingCall& pending);

// The time, or 0 on a thread whose waits do not hold the job up, such as one that loads data.
uint64_t BeginWait();
// Does nothing for 0.
void EndWait(uint64_t began, TimingEvent::Kind kind);

// The thread's latest call has blocked until now.
[[gnu::cold, gnu::noinline]] void NoteBlockedCall(ThreadState& thread);

// Observes a function of CUDA's in which a host may wait for its GPU.
class GpuWait {
 public:
  // A host spends most of its time here, so the calls of a signal handler must still be recorded.
  static constexpr bool kAllowsCallsWithin = true;

  static bool Ignores() {
    return ThreadState::Current() == nullptr && !ThreadState::works_for_autograd;
  }

  explicit GpuWait(TimingEvent::Kind kind) : kind_(kind) {}

  // For cudaMemcpy, which does not wait for a copy within the device.
  static GpuWait OfCopy(int direction) {
    constexpr int kDeviceToDevice = 3;
    return GpuWait(direction == kDeviceToDevice ? TimingEvent::kOtherWait : TimingEvent::kGpuWait);
  }

  void Before(const Invocation&) { began_ = BeginWait(); }
  void After(const Invocation&, int) const { EndWait(began_, kind_); }

 private:
  TimingEvent::Kind kind_;
  uint64_t began_ = 0;
};

// Prepares the recorder's Timekeeper, and returns the heartbeat thread's part in it.
Chore BeginTiming(Recorder& recorder);

}  // namespace ncclspy::preload
