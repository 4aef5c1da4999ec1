// Where PyTorch's training loop stands: its backward passes, optimizer steps and FSDP modules.
#pragma once

#include <cstdint>

#include "interpose/base/lock.h"
#include "interpose/segment/segment_file.h"

namespace ncclspy::preload {

// For all threads. Both of its tables keep the latest records.
class TrainingLog {
 public:
  void Init(const SegmentFile& file);

  // `stack` is that of the thread which called backward(). An optimizer that is given a closure, as
  // under Lightning, begins its step first and runs the pass within it. Returns the pass's number.
  uint32_t BeginBackward(uint16_t stack, bool is_within_step);
  // These two return the number of the step that they end, or 0 if they end none.
  uint32_t EndBackward();
  uint32_t NoteOptimizerStep();
  void NoteModule(uint16_t thread, uint32_t name);

  bool has_passes() const { return Load(pass_count_) != 0; }

  // Atomic: the stack of the one pass that is running. 0 without one, and when several overlap.
  const uint16_t* running_stack() const { return &running_stack_; }

 private:
  segment::BackwardPass& Latest() { return passes_.records[(pass_count_ - 1) % passes_.capacity]; }
  uint32_t EndStep();

  Mutex mutex_;
  Table<segment::BackwardPass> passes_;
  Table<segment::ModuleTurn> turns_;
  uint32_t pass_count_;  // Atomic.
  uint32_t step_count_;
  uint32_t next_turn_;
  uint32_t running_count_;
  uint16_t running_stack_;
  bool latest_is_within_step_;
};

}  // namespace ncclspy::preload
