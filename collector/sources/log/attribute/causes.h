#pragma once

#include <vector>

#include "collector/model/event.h"
#include "collector/sources/log/attribute/attempt.h"

namespace ncclspy {

// Decides what part each message played: whether the job survived it, whether a rank died of it,
// and whether it only followed from an earlier failure. Then folds the ranks' repeats into events.
std::vector<Event> WeighMentions(std::vector<Mention> mentions,
                                 const std::vector<LoggedExit>& exits,
                                 const LoggedAttempt& attempt);

}  // namespace ncclspy
