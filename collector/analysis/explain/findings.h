#pragma once

#include <string>
#include <vector>

#include "collector/analysis/rules/rules.h"

namespace ncclspy {

// The chosen candidates, the warnings and the job's events as findings: the verdict's own first,
// then by severity.
std::vector<Finding> ListFindings(const Job& job, const std::vector<Candidate>& chosen,
                                  std::vector<Finding> warnings);

std::vector<std::string> HostsOf(const Job& job, const std::vector<int>& ranks);

}  // namespace ncclspy
