#pragma once

#include <string>
#include <vector>

#include "collector/model/job.h"

namespace ncclspy {

// Sentences on what the evidence does not show.
std::vector<std::string> ListGaps(const Job& job, const std::vector<std::string>& from_passes);

}  // namespace ncclspy
