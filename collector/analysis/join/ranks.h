#pragma once

#include "collector/model/job.h"

namespace ncclspy {

// Given a job's processes and communicators, numbers its ranks: from the launcher where its numbers
// are unique, else from a communicator that spans the job, else in order of host and pid.
void AssignRanks(Job& job);

}  // namespace ncclspy
