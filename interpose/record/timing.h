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

// Observes a function of CUDA's in which a host may wait for its GPU.
class GpuWait {
 public:
  enum Kind : uint8_t { kSynchronizes, kMayBlock };

  // A host spends most of its time here, so the calls of a signal handler must still be recorded.
  static constexpr bool kAllowsCallsWithin = true;

  // Threads that only load data wait for their own copies.
  static bool Ignores() {
    return ThreadState::Current() == nullptr && !ThreadState::works_for_autograd;
  }

  explicit GpuWait(Kind kind) : kind_(kind) {}

  // For cudaMemcpy, which does not wait for a copy within the device.
  static GpuWait OfCopy(int direction) {
    constexpr int kDeviceToDevice = 3;
    return GpuWait(direction == kDeviceToDevice ? kMayBlock : kSynchronizes);
  }

  void Before(const Invocation& invocation);
  void After(const Invocation& invocation, int result) const;

 private:
  Kind kind_;
  uint64_t began_ = 0;
};

// Prepares the recorder's Timekeeper, and returns the heartbeat thread's part in it.
Chore BeginTiming(Recorder& recorder);

}  // namespace ncclspy::preload
