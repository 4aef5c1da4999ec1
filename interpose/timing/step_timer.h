#pragma once

#include <cstdint>

#include "interpose/timing/events.h"
#include "interpose/timing/site_log.h"
#include "interpose/timing/step_counter.h"
#include "interpose/timing/step_log.h"

namespace ncclspy::preload {

// Divides the time of a host, or of its GPU, into work and waits, and sums them by step and site.
//
//   --work--> launch A --wait--> --work--> launch B --wait--> --work--> ...
//   |<--------- A's ---------->| |<--------- B's ---------->|
class StepTimer {
 public:
  struct Tables {
    Table<segment::StepTimes> steps;
    Table<segment::StepTimes> windows;
    Table<segment::SiteTimes> sites;
  };

  // `sites_dropped` counts the launches for which there was no record.
  void Init(segment::TimedBy timed_by, const Tables& tables, uint64_t* sites_dropped);

  // Time counts as work, until NoteWait says otherwise of what has passed since the last launch.
  void AdvanceTo(uint64_t time);
  void NoteWait(uint64_t duration);
  // The GPU had nothing left to do when its host made the next launch.
  void NoteHeldUpByHost() { was_held_up_ = true; }
  // Takes the event's place in the order. Its time and its wait are left to the two above.
  void Note(const TimingEvent& event);

  uint64_t step() const { return position_.step; }

 private:
  void Launch(const TimingEvent& launch);
  void EndWaits();
  void BeginStep();
  uint32_t window() const { return 1 + ended_steps_ / segment::kStepsPerWindow; }

  segment::TimedBy timed_by_;
  uint64_t* sites_dropped_;
  uint64_t now_;

  // Since the last launch.
  uint64_t work_;
  uint64_t wait_;
  bool has_waited_;
  bool has_begun_pass_;
  bool was_held_up_;
  TimingEvent last_launch_;
  segment::SiteTimes* last_site_;

  uint64_t work_since_wait_;  // Up to the last launch.
  StepCounter::Position position_;
  segment::StepTimes step_;
  bool step_is_whole_;
  uint64_t ended_steps_;

  StepLog steps_;
  StepCounter counter_;
  SiteLog sites_;
};

}  // namespace ncclspy::preload
