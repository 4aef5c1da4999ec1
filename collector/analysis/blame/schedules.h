#pragma once

#include <optional>

#include "collector/analysis/blame/recent_calls.h"
#include "collector/model/job.h"

// Calls that come round every so many steps, such as an evaluation. The steps are counted on
// another communicator that both ranks use.
namespace ncclspy {

// The rank, of these two, that went past the step at which the other's call was due.
std::optional<int> MissedDueCall(const Job& job, const Suspect& a, const Suspect& b);

}  // namespace ncclspy
