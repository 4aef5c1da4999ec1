#pragma once

#include <optional>

#include "collector/analysis/activity.h"
#include "collector/analysis/cause.h"

namespace ncclspy {

// After a restart, some ranks wait to create a communicator with the last attempt's unique id,
// while the others wait with the new one. The race is nobody's fault.
std::optional<Cause> FindStaleId(const Context& context);

}  // namespace ncclspy
