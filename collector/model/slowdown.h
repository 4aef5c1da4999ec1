#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "collector/model/code.h"
#include "collector/model/stack.h"
#include "collector/model/timing.h"

namespace ncclspy {

// The code between two successive launches. Times are seconds per step.
struct CodeStretch {
  StackRef from;  // Either may be null.
  StackRef to;
  double time = 0;
  std::optional<double> usual_time;  // Of the other ranks, if they run that code too.
  double time_in_run = 0;            // In all steps together.
};

// How a moving job steadily loses time.
struct Slowdown {
  enum Pattern : uint8_t { kSlowRank, kSlowStage, kUnevenWork, kSlowLink };

  Pattern pattern = kSlowRank;
  std::vector<int> ranks;          // For a link, its two ends where they are known.
  std::vector<std::string> hosts;  // Those on which every rank is slow.
  double lost_fraction = 0;        // The share of its time that the job would save without it.
  bool is_minimum = false;         // Communication that overlaps work hides the rest.
  // For a stage: the share that would be saved if its extra work were spread over all stages.
  std::optional<double> lost_to_imbalance;

  TimedBy timed_by = TimedBy::kHost;
  CountedBy counted_by = CountedBy::kTurns;
  uint64_t first_step = 0;  // Of those that were compared.
  uint64_t last_step = 0;
  double step_seconds = 0;
  std::optional<uint64_t> since_step;  // If the job was faster before.

  std::optional<CodeStretch> stretch;  // Where most of the extra work is.
  std::string summary;                 // One sentence.
  std::vector<std::string> reasons;    // A few more.
};

const char* Name(Slowdown::Pattern pattern);  // "slow_rank"
Code CodeOf(Slowdown::Pattern pattern);

// "23%".
std::string FormatShare(double share);

}  // namespace ncclspy
