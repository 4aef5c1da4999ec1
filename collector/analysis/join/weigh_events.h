#pragma once

#include <span>
#include <vector>

#include "collector/model/event.h"
#include "collector/model/process.h"

namespace ncclspy {

// Puts a job's events in order, whatever the order of the inputs, and decides what part each logged
// message played: whether the job survived it, whether a rank died of it, and whether it only
// followed from an earlier failure. Where stamps do not order two logs, `processes` may.
std::vector<Event> WeighEvents(std::vector<Event> events, std::span<const Process> processes);

}  // namespace ncclspy
