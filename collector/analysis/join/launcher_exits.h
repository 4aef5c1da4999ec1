#pragma once

#include <vector>

#include "collector/analysis/join/logged_run.h"

// What launchers' reports of exits mean for a job's other messages, and for its ranks.
namespace ncclspy {

// After one process has failed, its launcher stops the others, and they report that as they would
// a kill from outside. Dismisses such kills. Those that directly follow the first exit are returned
// instead, because errors after them are still consequences.
std::vector<Event*> FindCleanUp(const LoggedRun& run);

// The last error without a rank before a launcher's report is what those ranks died of.
void AttributeToExits(LoggedRun& run);

// An exit that nothing provoked is a crash. One that is not worth a mention loses its code.
void WeighExits(const LoggedRun& run);

}  // namespace ncclspy
