#pragma once

#include <span>
#include <vector>

#include "collector/model/event.h"
#include "collector/model/process.h"

// Which of a job's events came first.
namespace ncclspy {

// Drops repeats and sorts the rest, whatever the order of the inputs. Where stamps do not order two
// logs, `processes` may.
void OrderEvents(std::vector<Event>& events, std::span<const Process> processes);

bool InOneFile(const Event& a, const Event& b);

// Whether the logged message `a` is known to have happened after `b`. Stamps come first, because a
// file may be several nodes' logs one after another.
bool ComesAfter(const Event& a, const Event& b);

// The same, with no progress between the two.
bool FollowsAtOnce(const Event& a, const Event& b);

}  // namespace ncclspy
