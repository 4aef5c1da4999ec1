#pragma once

#include <vector>

#include "collector/model/event.h"
#include "collector/sources/log/attribute/attempt.h"

namespace ncclspy {

// One event for each mention and each report of an exit, with its Circumstances, in the order read.
std::vector<Event> EventsOf(const LoggedAttempt& attempt, const std::vector<Mention>& mentions,
                            const std::vector<LoggedExit>& exits);

}  // namespace ncclspy
