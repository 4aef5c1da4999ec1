#pragma once

#include <optional>

#include "collector/analysis/activity/activity.h"
#include "collector/analysis/rules/candidate.h"

namespace ncclspy {

// After a restart, some ranks wait to create a communicator with the last attempt's unique id,
// while the others wait with the new one. The race is nobody's fault.
std::optional<Candidate> FindStaleId(const Context& context);

}  // namespace ncclspy
