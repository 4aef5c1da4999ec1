#pragma once

#include <optional>
#include <vector>

#include "collector/analysis/activity/activity.h"
#include "collector/analysis/rules/candidate.h"

// What can go wrong before a communicator exists.
namespace ncclspy {

// The global ranks that a communicator still being created lacks, where they can be told.
std::vector<int> NotJoined(const Job& job, const Communicator& communicator);

// Members that contradict each other: in size, rank, GPU or NCCL version.
std::optional<Candidate> FindCreationConflict(const Context& context);

// A creation that ranks have waited in for too long, or that failed.
std::optional<Candidate> FindUnfinishedCreation(const Context& context);

}  // namespace ncclspy
