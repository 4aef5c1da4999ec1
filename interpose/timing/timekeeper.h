#pragma once

#include <cstdint>

#include "interpose/timing/events.h"
#include "interpose/timing/step_timer.h"

namespace ncclspy::preload {

// Where a GPU stands among its host's launches.
struct GpuPosition {
  uint64_t reached;  // It has begun the launches that were made up to this time.
  bool is_communicating;
};

// Times the host by its events, and the GPU by samples of its position.
class Timekeeper {
 public:
  // If `gpu_sites` has room, the GPU is timed too, and gets half of the tables of steps.
  void Init(const StepTimer::Tables& tables, Table<segment::SiteTimes> gpu_sites,
            segment::Process* process);

  // An event of the host's, in order of time.
  void Note(const TimingEvent& event);
  // The time since the last sample counts as spent in the state that this one finds.
  void Sample(uint64_t now, GpuPosition gpu);
  // Only while the GPU is going through steps. A job that starts up, idles or hangs is left alone.
  bool WantsFineSamples() const;

 private:
  // More than the launches that CUDA lets a host queue, and the waits between them.
  static constexpr uint32_t kMostQueued = 8192;

  TimingEvent& oldest_queued() { return queued_[dequeued_ % kMostQueued]; }
  void Queue(const TimingEvent& event);

  bool times_gpu_;
  bool is_in_graph_;
  segment::Process* process_;
  uint64_t last_sample_;
  uint64_t last_start_;  // When the GPU last began a launch.
  uint64_t enqueued_;
  uint64_t dequeued_;
  StepTimer host_;
  StepTimer gpu_;
  TimingEvent queued_[kMostQueued];  // Those that the GPU has not reached.
};

}  // namespace ncclspy::preload
