#pragma once

#include <vector>

#include "collector/analysis/wait_graph/replayed_job.h"

namespace ncclspy {

// The few who lack a collective that most of its communicator has issued, if the cycle has just one
// such collective.
std::vector<int> OutnumberedSide(const ReplayedJob& replayed, const WaitComponent& component);

}  // namespace ncclspy
