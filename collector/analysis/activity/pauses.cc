#include "collector/analysis/activity/pauses.h"

#include <algorithm>

namespace ncclspy {
namespace {

// How much of its latest time it spent suspended, whether or not it has resumed.
Nanos TimeSuspended(const Process& process) {
  const Nanos silence = process.sampled - process.last_alive;
  const bool still_is = process.has(Facet::kHeartbeat) && !process.ended() &&
                        process.last_alive != 0 && silence >= kShortestSuspension;
  return still_is ? silence : RecentSuspension(process);
}

}  // namespace

Nanos RecentSuspension(const Process& process) {
  return process.longest_pause >= kShortestSuspension ? process.longest_pause : 0;
}

bool DiscountSuspension(const Job& job, std::vector<Activity>& activities) {
  bool any_suspended = false;
  Nanos quiet_before = 0;
  Nanos quiet_of_the_dead = 0;
  for (size_t p = 0; p < activities.size(); ++p) {
    if (const Nanos suspended = TimeSuspended(job.processes[p]); suspended > 0) {
      any_suspended = true;
      quiet_before = std::max(quiet_before, activities[p].quiet() - suspended);
    } else if (job.processes[p].ended()) {
      quiet_of_the_dead = std::max(quiet_of_the_dead, activities[p].quiet());
    } else {
      return false;
    }
  }
  // Rank 1, killed as the job resumed, had no time to record a pause. The job was suspended as a
  // whole only if rank 1 was not quiet all through rank 0's pause, as a running rank would have
  // been.
  if (!any_suspended || quiet_of_the_dead >= quiet_before + kShortestSuspension) return false;

  for (size_t p = 0; p < activities.size(); ++p) {
    const Process& process = job.processes[p];
    Activity& activity = activities[p];
    activity.end = std::max(activity.last_call, activity.end - TimeSuspended(process));
    activity.last_move = std::min(activity.last_move, activity.end);
    activity.unfinished = std::min(activity.unfinished, activity.quiet());
  }
  return true;
}

bool DeathsAreBlurred(const Job& job) {
  const auto is_alive_or_clean = [](const Process& p) {
    return p.has(Facet::kHeartbeat) && !Failed(p);
  };
  return std::ranges::none_of(job.processes, is_alive_or_clean) &&
         std::ranges::any_of(job.processes, [](const Process& process) {
           return process.last_alive_error > kLaunchersDelay && !process.signalled;
         });
}

}  // namespace ncclspy
