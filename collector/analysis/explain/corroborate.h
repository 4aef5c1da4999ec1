#pragma once

#include <string>
#include <vector>

#include "collector/model/diagnosis.h"

namespace ncclspy {

// Adds one reason that quotes what the suspect hosts report of their devices, to a verdict that a
// device could explain. `suspect_hosts` is ascending.
void Corroborate(const Job& job, const std::vector<std::string>& suspect_hosts, Verdict& verdict);

}  // namespace ncclspy
