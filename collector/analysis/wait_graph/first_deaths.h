#pragma once

#include <map>
#include <vector>

#include "collector/analysis/wait_graph/replayed_job.h"

namespace ncclspy {

// By rank index, those that are awaited and do not wait themselves, each with a call that lacks it.
using Missed = std::map<int, const BlockedCall*>;

// The ranks that died first, without having been kept waiting.
struct FirstDeaths {
  std::vector<int> rank_indices;
  Nanos outlived_by = 0;
  Missed missed;
};

FirstDeaths FindFirstDeaths(const ReplayedJob& replayed);

}  // namespace ncclspy
