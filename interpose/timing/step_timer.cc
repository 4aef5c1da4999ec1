#include "interpose/timing/step_timer.h"

#include <algorithm>

namespace ncclspy::preload {
namespace {

// A host that works this many times as long as it then waits has set the pace, and not its GPU.
constexpr uint64_t kWorkPerPromptWait = 4;

}  // namespace

void StepTimer::Init(segment::TimedBy timed_by, const Tables& tables, uint64_t* sites_dropped) {
  timed_by_ = timed_by;
  sites_dropped_ = sites_dropped;
  steps_.Init(tables.steps, tables.windows);
  sites_.Init(tables.sites);
}

void StepTimer::AdvanceTo(uint64_t time) {
  if (time <= now_) return;
  if (last_launch_.op != segment::Op::kNone) work_ += time - now_;
  now_ = time;
}

void StepTimer::NoteWait(uint64_t duration) {
  duration = std::min(duration, work_);
  work_ -= duration;
  wait_ += duration;
}

void StepTimer::Note(const TimingEvent& event) {
  counter_.Note(event);
  if (event.is_launch()) Launch(event);
  if (event.kind == TimingEvent::kGpuWait || event.kind == TimingEvent::kGlooWait)
    has_waited_ = true;
  if (event.kind == TimingEvent::kBackwardPass) has_begun_pass_ = true;
  if (event.kind == TimingEvent::kEventsLost) step_is_whole_ = false;
}

void StepTimer::EndWaits() {
  step_.wait += wait_;
  if (last_site_ != nullptr) SiteLog::Add(*last_site_, window(), {.wait = wait_});
  if (!has_waited_) return;
  step_.has_waited = 1;
  if (timed_by_ == segment::TimedBy::kHost && wait_ * kWorkPerPromptWait <= work_since_wait_)
    step_.host_bound_work += work_since_wait_;
  work_since_wait_ = 0;
}

void StepTimer::BeginStep() {
  const StepCounter::Position next = counter_.position();
  if (next.loop != position_.loop) {
    steps_.Clear();
    ended_steps_ += segment::kStepsPerWindow - ended_steps_ % segment::kStepsPerWindow;
  } else {
    step_.steps = next.step - step_.first;
    if (step_is_whole_) steps_.Add(step_);
    ++ended_steps_;
  }
  position_ = next;
  step_ = {.timed_by = timed_by_, .counted_by = next.counted_by, .first = next.step};
  step_is_whole_ = true;
}

void StepTimer::Launch(const TimingEvent& launch) {
  EndWaits();
  const bool begins_step =
      counter_.position().loop != position_.loop || counter_.position().step > position_.step;
  if (begins_step) BeginStep();
  step_.work += work_;
  if (was_held_up_) step_.host_bound_work += work_;
  step_.longest_work = std::max(step_.longest_work, work_);
  if (launch.value != segment::kCountNotKnown) step_.elements += launch.value;
  work_since_wait_ += work_;

  const bool follows_collective =
      segment::IsCollective(last_launch_.op) && last_launch_.communicator == launch.communicator;
  const int flags = (begins_step || has_begun_pass_ ? segment::kBeginsStep : 0) |
                    (follows_collective ? segment::kFollowsCollective : 0);
  last_site_ = sites_.Find({.communicator = launch.communicator,
                            .stack = launch.stack,
                            .previous_stack = last_launch_.stack,
                            .flags = static_cast<uint8_t>(flags),
                            .op = launch.op,
                            .count = launch.value},
                           window());
  if (last_site_ != nullptr) {
    SiteLog::Add(*last_site_, window(), {.launches = 1, .work = work_});
  } else {
    AtomicAdd(*sites_dropped_, 1);
  }
  last_launch_ = launch;
  work_ = wait_ = 0;
  has_waited_ = has_begun_pass_ = was_held_up_ = false;
}

}  // namespace ncclspy::preload
