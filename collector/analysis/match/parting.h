#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "collector/analysis/match/mismatches.h"

namespace ncclspy {

// Where two groups whose arguments first differ at `index` had already begun to call from different
// lines, if they had. Layers of one size hide a skipped block from NCCL, but not from the stacks:
//
//   #          64     65     66     67     68
//   rank 0   extra  extra  trunk  trunk   loss
//   rank 1   trunk  trunk   loss                  sizes differ at #66, and lines at #64
std::optional<uint64_t> FindParting(const Job& job, const std::vector<CallGroup>& groups,
                                    uint64_t index, Notes& notes);

}  // namespace ncclspy
