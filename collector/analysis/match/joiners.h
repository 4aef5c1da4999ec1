#pragma once

#include <vector>

#include "collector/model/job.h"

namespace ncclspy {

// Whether no member has a working communicator. Creation is over for all once one has.
bool IsUnfinished(const Job& job, const Communicator& communicator);

// The global ranks that a communicator still being created lacks, where they can be told.
std::vector<int> NotJoined(const Job& job, const Communicator& communicator);

// The unseen ranks that belong on a host that was seen, where their segments would have been found.
std::vector<int> UnseenOnSeenHosts(const Job& job);

}  // namespace ncclspy
