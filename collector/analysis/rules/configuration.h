#pragma once

#include <map>
#include <string>
#include <vector>

#include "collector/model/job.h"

// Values that should be the same on every rank.
namespace ncclspy {

using RanksByValue = std::map<std::string, std::vector<int>>;

std::string ListValues(const RanksByValue& ranks_by_value);

// The ranks outside a strict majority; none when there is no such majority.
std::vector<int> Outvoted(const RanksByValue& ranks_by_value);

std::string VersionText(int code);

}  // namespace ncclspy
