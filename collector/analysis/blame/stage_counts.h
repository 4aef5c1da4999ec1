#pragma once

#include <vector>

#include "collector/analysis/wait_graph/replayed_job.h"

namespace ncclspy {

// The stages whose first step has another number of microbatches than the rest's, in the pipelines
// that `ranks` belong to. Empty unless those are chains of three or more, in which all stages wait.
std::vector<int> StagesWithOtherCount(const ReplayedJob& replayed, const std::vector<int>& ranks);

}  // namespace ncclspy
