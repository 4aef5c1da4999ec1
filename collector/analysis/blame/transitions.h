#pragma once

#include <vector>

#include "collector/analysis/blame/recent_calls.h"
#include "collector/model/job.h"

namespace ncclspy {

// A transition is a step from one call to the next. These say how many calls back to look. A
// transition close to the stop is far better evidence.
inline constexpr size_t kNearby = 4;
inline constexpr size_t kFarBack = 256;

// The suspect who, within `reach` of that call, went from one call to another as no rank had done.
// Empty unless one clearly stands out.
std::vector<int> TookNewTransition(const Job& job, const std::vector<Suspect>& suspects,
                                   size_t reach);

}  // namespace ncclspy
