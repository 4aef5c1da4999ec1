#pragma once

#include <string>
#include <vector>

#include "collector/analysis/match/all_to_all.h"

namespace ncclspy {

// A sentence on how the sizes of an all-to-all fail to fit.
std::string Describe(const SplitConflict& conflict);

// The ranks whose sizes are the wrong ones. Empty where either end of a transfer may be.
std::vector<int> RanksWithWrongSplits(const SplitConflict& conflict);

}  // namespace ncclspy
