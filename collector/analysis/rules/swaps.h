#pragma once

#include <cstdint>

#include "collector/analysis/match/pairings.h"

namespace ncclspy {

// Adds what lies behind two sides' different calls at `index`, where a side's records show it: two
// threads that raced for the communicator, or a call that was captured and not run.
void ExplainSwap(const Job& job, const Participant& a, const Participant& b, uint64_t index,
                 Verdict& verdict);

}  // namespace ncclspy
