#pragma once

#include <vector>

#include "collector/model/job.h"

namespace ncclspy {

inline constexpr size_t kLatestCalls = 256;

// A member's collectives among its process's kLatestCalls, latest first.
std::vector<Call> LatestCollectives(const Job& job, const Member& member);

// Per process, what to add to its instants so that hosts line up on matched calls.
std::vector<Nanos> AlignClocks(const Job& job);

}  // namespace ncclspy
