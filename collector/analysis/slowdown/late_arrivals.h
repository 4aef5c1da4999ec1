#pragma once

#include "collector/analysis/notes.h"
#include "collector/model/job.h"

namespace ncclspy {

// Warns of ranks that steadily issue a collective last among those on their host. This is for jobs
// whose waits were not seen, so it cannot tell what that costs.
void WarnOfLateArrivals(const Job& job, Notes& notes);

}  // namespace ncclspy
