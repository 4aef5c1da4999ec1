#pragma once

#include "collector/sources/log/attribute/roster.h"

namespace ncclspy {

// Marks the ranks whose timeout the logs would show, and do not. `may_be_cut` says that a log
// ends amid the timeouts.
void MarkSilentRanks(LogRoster& roster, bool may_be_cut);

}  // namespace ncclspy
