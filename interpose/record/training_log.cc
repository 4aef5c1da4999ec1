#include "interpose/record/training_log.h"

#include "interpose/base/clock.h"

namespace ncclspy::preload {

void TrainingLog::Init(const SegmentFile& file) {
  passes_ = file.table<segment::BackwardPass>(segment::SectionKind::kBackwardPasses);
  turns_ = file.table<segment::ModuleTurn>(segment::SectionKind::kModuleTurns);
}

uint32_t TrainingLog::BeginBackward(uint16_t stack, bool is_within_step) {
  const Locked locked(mutex_);
  Store(running_stack_, ++running_count_ == 1 ? stack : uint16_t{0});
  // The step that began after an accumulating pass has this pass still to run.
  if (is_within_step && !latest_is_within_step_ && pass_count_ != 0 && Latest().stepped != 0) {
    --step_count_;
    Store(Latest().stepped, uint64_t{0});
  }
  latest_is_within_step_ = is_within_step;
  Store(pass_count_, pass_count_ + 1);
  Publish(Latest(), {.number = pass_count_, .steps_before = step_count_, .began = Now()});
  return pass_count_;
}

uint32_t TrainingLog::EndBackward() {
  const Locked locked(mutex_);
  --running_count_;
  Store(running_stack_, uint16_t{0});
  return latest_is_within_step_ ? EndStep() : 0;
}

uint32_t TrainingLog::NoteOptimizerStep() {
  const Locked locked(mutex_);
  return EndStep();
}

// Several optimizers may step after one pass, and ZeRO steps one for each group of parameters.
uint32_t TrainingLog::EndStep() {
  if (pass_count_ == 0 || Latest().stepped != 0) return 0;
  Store(Latest().stepped, Now());
  return ++step_count_;
}

void TrainingLog::NoteModule(uint16_t thread, uint32_t name) {
  const Locked locked(mutex_);
  Publish(turns_.records[next_turn_], {.name = name, .began = Now(), .thread = thread});
  next_turn_ = (next_turn_ + 1) % turns_.capacity;
}

}  // namespace ncclspy::preload
