#pragma once

#include <cstdint>
#include <vector>

#include "collector/analysis/blame/recent_calls.h"
#include "collector/model/job.h"

// Ranks in one role, such as the replicas of a pipeline stage, make the same calls in the same
// order. So they witness what a rank should have done, also where the job had never been before.
namespace ncclspy {

enum class Company : uint8_t {
  kNone,    // No rank in its role was seen at the same point.
  kKept,    // One got to the same call by the same number of calls on each communicator.
  kParted,  // Some were at the same point, and none went its way.
};

// For each suspect.
std::vector<Company> CompareWithSameRole(const Job& job, const std::vector<Suspect>& suspects);

}  // namespace ncclspy
