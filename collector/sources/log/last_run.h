#pragma once

#include <string>
#include <vector>

#include "collector/sources/log/attribute/attempt.h"

namespace ncclspy {

// The evidence of the last launch and, if its launcher restarted the ranks, of the last attempt
// that shows a failure. Adds a gap that says what was left out. There must be an attempt.
Evidence EvidenceOfLastRun(LoggedAttempts& attempts, bool lacks_input,
                           std::vector<std::string>& gaps);

}  // namespace ncclspy
