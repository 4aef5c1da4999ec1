#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "collector/analysis/cause.h"
#include "collector/analysis/tracks.h"
#include "collector/analysis/trails.h"

// Splitting a track's ranks by what they did at one position, and deciding which of them diverged.
namespace ncclspy {

using Camp = std::vector<const Slot*>;

// The slots whose call at `index` is known, by its arguments.
std::vector<Camp> CampsByArguments(const Job& job, const Track& track, uint64_t index);

// A mismatch verdict without its code and summary: the sides at `index`, and who is to blame.
// Nobody is while ranks that are still on their way to `index` could turn the vote.
Cause JudgeCamps(const Context& context, const Track& track, uint64_t index,
                 const std::vector<Camp>& camps, Effort effort);

// The position on a track, without sides.
Divergence PositionOn(const Job& job, const Track& track, uint64_t index);

// 'collective #7 of communicator "world" (4 ranks)', and the like for other tracks.
std::string DescribePosition(const Job& job, const Track& track, uint64_t index);

// Ranks without a call at a position, by their last call.
std::vector<Side> AbsentSides(const Job& job, const std::vector<int>& ranks, bool diverged);

}  // namespace ncclspy
