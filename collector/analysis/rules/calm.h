#pragma once

#include <vector>

#include "collector/analysis/rules/absences.h"

namespace ncclspy {

// The verdict for a job in which no rule found a fault: healthy, idle, or too little evidence.
Verdict DescribeCalm(const Context& context, const Absences& absences,
                     std::vector<Finding>& warnings);

}  // namespace ncclspy
