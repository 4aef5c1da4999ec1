#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "collector/analysis/match/comparison.h"
#include "collector/analysis/match/pairings.h"
#include "collector/analysis/rules/candidate.h"

namespace ncclspy {

// The first position of a pairing at which its calls disagree.
struct Mismatch {
  int pairing = 0;
  uint64_t index = 0;
  std::optional<uint64_t> last_index;  // Set when only hashes show it, from `index` to this.
};

struct Alignment {
  std::vector<Mismatch> mismatches;
  std::vector<Finding> warnings;
};

// Compares every pairing's arguments across ranks, over the whole run.
Alignment Align(const Context& context, const Pairings& pairings);

}  // namespace ncclspy
