#pragma once

#include <map>
#include <vector>

#include "collector/analysis/wait_graph/replayed_job.h"

namespace ncclspy {

// By rank index, those that are awaited and do not wait themselves, each with a call that lacks it.
using Missed = std::map<int, const BlockedCall*>;

// The ranks that died first, without having been kept waiting. None in an orderly shutdown.
struct FirstDeaths {
  std::vector<int> rank_indices;
  Nanos outlived_by = 0;
  bool launcher_reacted = false;  // It saw a rank fail, and then stopped the others.
  Missed missed;
};

// For how long a wait must have lasted before this process died, for the death to follow from it.
// No timeout ends in a segfault or for lack of memory, so those need a wait that was a fault
// itself.
Nanos ShortestTellingWait(const Context& context, int process);

FirstDeaths FindFirstDeaths(const ReplayedJob& replayed);

}  // namespace ncclspy
