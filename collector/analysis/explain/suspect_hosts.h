#pragma once

#include <string>
#include <vector>

#include "collector/model/diagnosis.h"

namespace ncclspy {

// Ascending: the hosts of the verdict's culprits and suspects. For an error that names no rank,
// the hosts whose hardware it points at; none if it is the job's own or common to the hosts.
std::vector<std::string> SuspectHosts(const Job& job, const Verdict& verdict);

}  // namespace ncclspy
