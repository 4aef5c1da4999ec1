#pragma once

#include <vector>

#include "collector/analysis/rules/rules.h"

namespace ncclspy {

// The only place where candidates are weighed against each other. Returns the verdict's candidate,
// and then the faults that it does not account for. Empty when no candidate counts.
std::vector<Candidate> Choose(std::vector<Candidate> candidates, Notes& notes);

}  // namespace ncclspy
