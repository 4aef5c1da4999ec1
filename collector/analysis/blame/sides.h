#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "collector/analysis/blame/recent_calls.h"
#include "collector/analysis/match/pairings.h"
#include "collector/analysis/rules/candidate.h"

// Splitting a pairing's ranks by what they did at one position, and deciding which of them
// diverged.
namespace ncclspy {

using CallGroup = std::vector<const Participant*>;

// The participants whose call at `index` is known, by its arguments.
std::vector<CallGroup> GroupByArguments(const Job& job, const Pairing& pairing, uint64_t index);

// A mismatch verdict without its code and summary: the sides at `index`, and who is to blame.
// Nobody is while ranks that are still on their way to `index` could turn the vote.
Candidate JudgeGroups(const Context& context, const Pairing& pairing, uint64_t index,
                      const std::vector<CallGroup>& call_groups, Effort effort);

// The position on a pairing, without sides.
Divergence PositionOn(const Job& job, const Pairing& pairing, uint64_t index);

// 'collective #7 of communicator "world" (4 ranks)', and the like for other pairings.
std::string DescribePosition(const Job& job, const Pairing& pairing, uint64_t index);

// Ranks without a call at a position, by their last call.
std::vector<Side> AbsentSides(const Job& job, const std::vector<int>& ranks, bool diverged);

}  // namespace ncclspy
