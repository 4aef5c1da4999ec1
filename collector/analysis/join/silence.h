#pragma once

#include <span>
#include <string>
#include <vector>

#include "collector/model/event.h"
#include "collector/model/process.h"

namespace ncclspy {

// Marks the logged ranks whose timeout the logs would show and do not, and adds those that left no
// line at all. `events` must have been weighed. Returns a gap, or nothing.
std::string MarkSilentRanks(std::vector<Process>& logged, std::span<const Event> events);

}  // namespace ncclspy
