#pragma once

#include <cstddef>
#include <cstdint>
#include <tuple>
#include <vector>

#include "collector/model/diagnosis.h"

// Calls placed on one time axis, for the formats that draw them.
namespace ncclspy {

// Equal for the calls that NCCL pairs: the communicator, the sender and the receiver within it (or
// -1 for a collective), and the index. The index is 0 for a call that pairs with none.
using MatchKey = std::tuple<int, int, int, uint64_t>;

struct DrawnCall {
  Call call;
  int communicator = -1;  // -1 when it has none.
  MatchKey match;
  Nanos start = 0;  // Aligned across hosts. Where the source has no times, the call's position.
  Nanos end = 0;    // For a call that has not returned, when the process was last seen.
  bool at_divergence = false;

  bool has_match() const { return std::get<3>(match) != 0; }
};

// The rank's latest calls in order, and its call at the first divergence however old that is.
std::vector<DrawnCall> CallsToDraw(const DiagnosedJob& diagnosed, const Rank& rank, size_t most);

}  // namespace ncclspy
