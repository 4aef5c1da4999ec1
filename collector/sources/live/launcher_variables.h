#pragma once

#include <string>

#include "collector/sources/live/procfs.h"

namespace ncclspy {

// Equal for the processes that a launcher started as one job, on all its nodes. So it leaves out
// torchrun's restart count, which each node keeps for itself. Empty without a launcher.
std::string LaunchFingerprint(const Variables& environment);

// Differs between the ranks of a launch. Empty where no launcher gave a rank.
std::string RankFingerprint(const Variables& environment);

// The launch of another rank of the same job, with this process's ranks.
Launch WithRanksOf(const Variables& environment, Launch sibling);

}  // namespace ncclspy
