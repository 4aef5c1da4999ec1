#pragma once

#include <vector>

#include "collector/analysis/match/mismatches.h"
#include "collector/analysis/rules/candidate.h"

namespace ncclspy {

enum class Hang : uint8_t { kNone, kDeadlock, kOther };

// Turns mismatches and shifts into causes, the earliest first. A shift is a cause once the job
// hangs or its arguments disagree; until then it is added to `warnings`.
std::vector<Candidate> BlameDivergences(const Context& context, const Pairings& pairings,
                                        const std::vector<Mismatch>& mismatches, Hang hang,
                                        std::vector<Finding>& warnings);

}  // namespace ncclspy
