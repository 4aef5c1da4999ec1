#pragma once

#include <vector>

#include "collector/model/process.h"

namespace ncclspy {

// Sorts recorded processes into jobs, by their communicators and their launcher. Of several samples
// of one process it keeps the newest. Marks the memberships whose id is an earlier attempt's.
std::vector<std::vector<Process>> GroupIntoJobs(std::vector<Process> processes);

// The most specific rank that the launcher's variables give this process.
const RankClaim& FirstClaim(const Launch& launch);

}  // namespace ncclspy
