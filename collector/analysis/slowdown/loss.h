#pragma once

#include <cstddef>
#include <vector>

#include "collector/analysis/slowdown/step_table.h"
#include "collector/model/slowdown.h"

namespace ncclspy {

// A pattern that holds over some steps. Times are seconds per step.
struct Loss {
  Slowdown::Pattern pattern = Slowdown::kSlowRank;
  size_t steps = 0;  // The table's latest.
  double saved = 0;  // Without the pattern.
  double step_time = 0;

  std::vector<size_t> slow_rows;   // The slowest first. For a link, its sender and its receiver.
  std::vector<size_t> usual_rows;  // Those that the slowest is compared with.
  // Work, or for a link the time in NCCL of the rank that waits least.
  double slow_time = 0;
  double usual_time = 0;

  bool is_minimum = false;
  // The hosts were seen to hold their GPUs up for at least half of `saved`.
  bool is_host_bound = false;

  // What a link is compared with.
  enum Yardstick : uint8_t { kEarlierSteps, kOtherCommunicators, kOtherLinks };
  Yardstick yardstick = kEarlierSteps;
  int communicator = -1;  // Of a link, where that is known.

  double fraction() const { return saved / step_time; }
};

}  // namespace ncclspy
