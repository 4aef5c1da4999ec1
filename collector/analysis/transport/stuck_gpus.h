#pragma once

#include <vector>

#include "collector/analysis/transport/standstill.h"

namespace ncclspy {

// The GPUs that could go on and do not, in a network that is whole, still, and has no stuck link.
std::vector<Blockage> FindStuckGpus(const ReplayedJob& replayed, const Network& network);

}  // namespace ncclspy
