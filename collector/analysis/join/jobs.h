#pragma once

#include <string>
#include <vector>

#include "collector/model/evidence.h"
#include "collector/model/job.h"

namespace ncclspy {

// Joins processes into jobs and their memberships into communicators, and gives each a global rank.
// Each attempt of a restarted job is a Job of its own. The newest comes first.
std::vector<Job> JoinJobs(Evidence evidence);

// The job's id without the "~2" that sets it apart from a newer job with the same id and attempt.
std::string SharedId(const Job& job);

}  // namespace ncclspy
