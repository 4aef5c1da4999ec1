// What follows from a process not running for a while, as its heartbeat shows.
#pragma once

#include <vector>

#include "collector/analysis/activity/activity.h"

namespace ncclspy {

// How long it was suspended, by Ctrl-Z or a scheduler, if it has only just resumed. Otherwise 0.
Nanos RecentSuspension(const Process& process);

// Nobody keeps anybody waiting while the whole job is suspended. If it is, or just was, takes that
// time out of `activities` and returns true.
bool DiscountSuspension(const Job& job, std::vector<Activity>& activities);

// Whether the job is dead, with heartbeats so late that a crash could pass for a kill of all ranks.
bool DeathsAreBlurred(const Job& job);

}  // namespace ncclspy
