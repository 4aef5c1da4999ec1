#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "collector/analysis/match/mismatches.h"

namespace ncclspy {

// From `index` on, the ranks `ahead` make at each position the call that the ranks `behind` make
// `by` positions later. Either the former skipped calls or the latter added some.
struct Shift {
  int pairing = 0;
  uint64_t index = 0;
  std::optional<uint64_t> last_index;  // Set when it began somewhere from `index` to this.
  int by = 0;
  CallGroup ahead;
  CallGroup behind;
  // One collective reached from different lines would look the same.
  bool has_innocent_reading = false;
  // The calls alternate, so a shift the other way would look the same.
  bool is_reversible = false;
};

// Finds, from call sites alone, each pairing's first shift that has lasted.
std::vector<Shift> FindShifts(const Job& job, const Pairings& pairings, Notes& notes);

}  // namespace ncclspy
