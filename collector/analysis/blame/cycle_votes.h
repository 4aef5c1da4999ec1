#pragma once

#include <vector>

#include "collector/analysis/wait_graph/replayed_job.h"

namespace ncclspy {

// The few who lack a collective that most of its communicator has issued, if the cycle has just one
// such collective.
std::vector<int> OutnumberedSide(const ReplayedJob& replayed, const WaitComponent& component);

// A lone rank in a collective that all the other, many members have not issued.
std::vector<int> LoneCaller(const ReplayedJob& replayed, const WaitComponent& component);

}  // namespace ncclspy
