#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "collector/analysis/match/all_to_all.h"
#include "collector/analysis/match/pairings.h"
#include "collector/analysis/notes.h"

namespace ncclspy {

// The first position of a pairing at which its calls disagree.
struct Mismatch {
  int pairing = 0;
  uint64_t index = 0;
  std::optional<uint64_t> last_index;   // Set when only hashes show it, from `index` to this.
  std::optional<SplitConflict> splits;  // Set when an all-to-all's sizes do not fit together.
};

struct Comparison {
  std::vector<Mismatch> mismatches;
  bool is_complete = true;  // No call that two seen ranks issued went uncompared.
};

// Compares every pairing's arguments across ranks, over the whole run.
Comparison CompareArguments(const Job& job, const Pairings& pairings, Notes& notes);

// Ranks that did the same at one position.
using CallGroup = std::vector<const Participant*>;

// The participants whose call at the mismatch is known, by what it was.
std::vector<CallGroup> GroupsAt(const Job& job, const Pairing& pairing, const Mismatch& mismatch);

}  // namespace ncclspy
