#pragma once

#include <cstdint>
#include <vector>

namespace ncclspy {

// The ranks that a shrink excluded, from the hash that the segment keeps. It finds any two ranks
// and any run of neighbours, such as a host's. For other lists it returns none.
std::vector<int> ExcludedRanks(uint64_t hash, int parent_size);

}  // namespace ncclspy
