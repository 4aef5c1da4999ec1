#pragma once

#include <cstdint>

#include "interpose/timing/events.h"

namespace ncclspy::preload {

// Tells which step of the job's main loop a launch belongs to. It goes by the order of events and
// never by their times, so ranks that run the same code agree. Ready when zeroed.
class StepCounter {
 public:
  struct Position {
    segment::CountedBy counted_by;
    uint32_t loop;  // Changes whenever steps come to be counted in another way. 0 before any loop.
    uint64_t step;
  };

  void Note(const TimingEvent& event);
  const Position& position() const { return position_; }

 private:
  static constexpr uint32_t kSites = 1024;

  struct Site {
    uint64_t key;  // 0 while unused.
    uint64_t turns;
    uint64_t waits_before_turn;
  };

  void MoveTo(segment::CountedBy counted_by, uint64_t step);
  void CountTurn(const TimingEvent& launch);
  Site* Find(const TimingEvent& launch);

  Position position_;
  uint64_t waits_;
  uint64_t launches_since_wait_;
  const Site* leader_;  // The site whose turns are the steps, for want of PyTorch's.
  uint64_t leader_weight_;
  Site sites_[kSites];
};

}  // namespace ncclspy::preload
