#include "collector/analysis/wait_graph/first_deaths.h"

#include <algorithm>
#include <functional>
#include <optional>
#include <ranges>
#include <string>

#include "collector/analysis/activity/exceptions.h"
#include "collector/analysis/activity/pauses.h"

namespace ncclspy {
namespace {

bool HasLostPeer(const ReplayedJob& replayed, int rank_index) {
  const int p = replayed.ProcessAt(rank_index);
  return LossOfPeer(replayed.job().processes[p], replayed.context.recovery.recovered_at[p]) !=
         nullptr;
}

bool WasKeptWaiting(const ReplayedJob& replayed, int rank_index) {
  const int p = replayed.ProcessAt(rank_index);
  const StopPoint& stop = replayed.graph.stops[rank_index];
  // A rank that aborted was waiting, however briefly. So was one past a short --stall-after.
  const Context& context = replayed.context;
  const Nanos shortest = ShortestTellingWait(context, p);
  const Nanos telling = context.activities[p].aborted != 0
                            ? kUsualSkew
                            : std::clamp(context.options.stall_after, kUsualSkew, shortest);
  const Activity& activity = context.activities[p];
  const Nanos draining = activity.last_move - activity.last_call;
  const bool was_moving = draining > 0 && activity.still() < telling && activity.aborted == 0;
  return (!was_moving &&
          ((stop.state != StopPoint::kFree && replayed.TimeIn(rank_index, stop.step) >= telling) ||
           replayed.TimeUnfinished(p) >= shortest)) ||
         HasLostPeer(replayed, rank_index);
}

// What happened on one host.
struct HostDeaths {
  std::vector<int> first;  // The ranks that failed first, at the same moment.
  Nanos outlived_by = 0;   // How much longer the others on the host lasted.
  bool has_others = false;
  bool stands_out = false;  // From the others on the host.
  bool launcher_reacted = false;
};

// Whether a launcher stopped one of these ranks because a child had failed, and lived to see it
// end. A kill of the whole job takes the launcher too.
bool LauncherReacted(const ReplayedJob& replayed, const std::vector<int>& rank_indices) {
  return std::ranges::any_of(rank_indices, [&](int rank_index) {
    const Process& process = replayed.ProcessOfIndex(rank_index);
    return replayed.FailureOf(rank_index).cause == Failure::kStopped &&
           process.signalled->after_failure &&
           (process.fatal_signal != 0 || process.liveness == Liveness::kExited);
  });
}

// Or -1. A launcher's signal that answers a failure is never first, whatever heartbeats suggest.
int EarliestFailure(const ReplayedJob& replayed, const std::vector<int>& rank_indices) {
  int earliest = -1;
  for (const int rank_index : rank_indices) {
    const Failure& failure = replayed.FailureOf(rank_index);
    const bool follows_another = failure.cause == Failure::kStopped &&
                                 replayed.ProcessOfIndex(rank_index).signalled->after_failure;
    if (failure.cause != Failure::kNone && !follows_another &&
        (earliest < 0 || failure.began < replayed.FailureOf(earliest).began))
      earliest = rank_index;
  }
  return earliest;
}

// Ranks reach one bad line at different times, so an equal exception counts as the same moment.
bool FailedWith(const ReplayedJob& replayed, int rank_index, int earliest, Nanos moment) {
  const Failure& failure = replayed.FailureOf(rank_index);
  const PythonException* own = replayed.ActivityOf(rank_index).exception;
  const PythonException* first = replayed.ActivityOf(earliest).exception;
  if (failure.cause == Failure::kNone || failure.cause == Failure::kStopped) return false;
  if (own != nullptr && first != nullptr && AreAlike(*own, *first)) return true;
  const bool is_witness = rank_index != earliest && HasLostPeer(replayed, rank_index);
  return failure.began <= moment && !is_witness;
}

HostDeaths DeathsAmong(const ReplayedJob& replayed, const std::vector<int>& rank_indices) {
  const auto process = [&](int rank_index) -> const Process& {
    return replayed.ProcessOfIndex(rank_index);
  };
  const auto has_failed = [&](int rank_index) { return Failed(process(rank_index)); };
  const auto is_own = [&](int rank_index) {
    return replayed.FailureOf(rank_index).cause == Failure::kOwn;
  };
  const int earliest = EarliestFailure(replayed, rank_indices);
  if (earliest < 0) return {};
  const Failure& failure = replayed.FailureOf(earliest);
  const bool all_failed = std::ranges::all_of(rank_indices, has_failed);
  HostDeaths whole_host = {.first = all_failed ? rank_indices : std::vector<int>{}};
  if (failure.cause == Failure::kStopped) return whole_host;

  // A suspended job resumes to take its signal, and only some of its ranks get another beat in.
  Nanos suspension = 0;
  Nanos jitter = 0;
  for (const int rank_index : rank_indices) {
    suspension = std::max(suspension, RecentSuspension(process(rank_index)));
    if (RecentSuspension(process(rank_index)) == 0)
      jitter = std::max(jitter, process(rank_index).last_alive_error);
  }
  const Nanos moment = failure.began + kSameMoment +
                       std::max(failure.error, suspension > 0 ? suspension + kLaunchersDelay : 0);
  HostDeaths deaths;
  bool others_ended_cleanly = true;
  bool others_were_killed = suspension == 0;
  for (const int rank_index : rank_indices) {
    const Activity& activity = replayed.ActivityOf(rank_index);
    // Its failure began when it gave up waiting, however long it then took to die.
    if (activity.aborted != 0 && activity.aborted < failure.began &&
        WasKeptWaiting(replayed, rank_index))
      return {};
    if (FailedWith(replayed, rank_index, earliest, moment)) {
      deaths.first.push_back(rank_index);
      continue;
    }
    deaths.has_others = true;
    others_ended_cleanly &= EndedCleanly(process(rank_index));
    others_were_killed &= has_failed(rank_index) && !is_own(rank_index);
    const Nanos end = std::max(activity.end, process(rank_index).last_alive);
    deaths.outlived_by = std::max(deaths.outlived_by, end - moment);
  }
  deaths.launcher_reacted =
      LauncherReacted(replayed, rank_indices) && !WasAskedToEnd(process(earliest));
  // A rank's own failure stands out from the signals that come with it, however soon those do.
  if (std::ranges::any_of(deaths.first, is_own) && others_were_killed) {
    deaths.has_others |= std::erase_if(deaths.first, std::not_fn(is_own)) > 0;
    deaths.stands_out = deaths.has_others;
    return deaths;
  }
  // Otherwise only heartbeats are left, and a kill does not reach all ranks at quite one moment.
  if (!deaths.launcher_reacted && all_failed && std::ranges::none_of(deaths.first, is_own) &&
      deaths.outlived_by < std::max(kLaunchersDelay, kJitterMargin * jitter))
    return whole_host;
  const bool failed_alone = deaths.has_others && others_ended_cleanly && deaths.first.size() == 1 &&
                            replayed.StateOf(deaths.first.front()) == StopPoint::kFree;
  deaths.stands_out = deaths.launcher_reacted || deaths.outlived_by > 0 || failed_alone;
  return deaths;
}

// How much longer process `a` lived than `b`, without a common clock. It is timed from their last
// calls and from their last common creation, and the smaller counts, as either may have been early.
std::optional<Nanos> LivedLonger(const Context& context, int a, int b) {
  const auto& others = context.job.processes[a].memberships;
  for (const Membership& own : context.job.processes[b].memberships | std::views::reverse) {
    const auto shared = std::ranges::find(others, own.id, &Membership::id);
    if (shared == others.end()) continue;
    return std::min(
        context.activities[a].quiet() - context.activities[b].quiet(),
        (context.activities[a].end - shared->created) - (context.activities[b].end - own.created));
  }
  return std::nullopt;
}

std::vector<int> FirstToDie(const ReplayedJob& replayed, Nanos& outlived_by,
                            bool& launcher_reacted) {
  const Job& job = replayed.job();
  std::map<std::string, std::vector<int>> hosts;
  for (int rank_index = 0; rank_index < std::ssize(job.ranks); ++rank_index) {
    const int p = replayed.ProcessAt(rank_index);
    if (p >= 0 && job.processes[p].has(Facet::kHeartbeat) &&
        !replayed.context.recovery.is_left_behind[p])
      hosts[job.processes[p].clock].push_back(rank_index);
  }
  const auto quiet = [&](int rank_index) { return replayed.ActivityOf(rank_index).quiet(); };
  Nanos longest_quiet = 0;
  int quietest = -1;
  for (const auto& [clock, rank_indices] : hosts) {
    for (const int rank_index : rank_indices) {
      if (quietest < 0 || quiet(rank_index) > quiet(quietest)) quietest = rank_index;
      // A rank that was killed in its own checkpoint was quiet for long, but awaited nobody.
      const bool was_pausing =
          Failed(replayed.ProcessOfIndex(rank_index)) && !WasKeptWaiting(replayed, rank_index);
      if (!was_pausing) longest_quiet = std::max(longest_quiet, quiet(rank_index));
    }
  }

  // Where every host has ended, a short wait elsewhere may be the job's usual rhythm.
  const bool all_ended = replayed.context.all_ended;
  const Nanos telling_wait =
      all_ended ? std::max(kShortestHang, replayed.context.options.stall_after) : kShortestHang;
  std::vector<int> alone;
  std::vector<int> with_their_host;
  std::vector<std::pair<std::vector<int>, Nanos>> short_lived;  // Hosts, and by how much.
  for (const auto& [clock, rank_indices] : hosts) {
    const HostDeaths deaths = DeathsAmong(replayed, rank_indices);
    if (deaths.first.empty() || std::ranges::any_of(deaths.first, [&](int rank_index) {
          return WasKeptWaiting(replayed, rank_index);
        })) {
      continue;
    }
    // Across hosts there is no common clock, but the others fell quiet when these did.
    const int dead = std::ranges::max(deaths.first, {}, quiet);
    const Nanos waited_elsewhere = longest_quiet - quiet(dead);
    const std::optional<Nanos> lead =
        LivedLonger(replayed.context, replayed.ProcessAt(quietest), replayed.ProcessAt(dead));
    // Rank 1 may have been quiet for longer only because it waited through rank 0's checkpoint.
    const bool died_with_the_rest = all_ended && lead && *lead < kShortestHang;
    if (deaths.stands_out) {
      launcher_reacted |= deaths.launcher_reacted;
      alone.insert(alone.end(), deaths.first.begin(), deaths.first.end());
      outlived_by = std::max({outlived_by, deaths.outlived_by, waited_elsewhere});
    } else if (!deaths.has_others && waited_elsewhere >= telling_wait && !died_with_the_rest) {
      with_their_host.insert(with_their_host.end(), deaths.first.begin(), deaths.first.end());
      outlived_by = std::max(outlived_by, waited_elsewhere);
    } else if (!deaths.has_others && lead && *lead >= telling_wait) {
      short_lived.emplace_back(deaths.first, *lead);
    }
  }
  // Of two hosts, one may just be slow to take a kill. One early host among three or more is not.
  if (alone.empty() && with_their_host.empty() && short_lived.size() == 1 && hosts.size() > 2)
    std::tie(with_their_host, outlived_by) = short_lived.front();
  return alone.empty() ? with_their_host : alone;
}

Missed MissedRanks(const ReplayedJob& replayed) {
  Missed missed;
  for (const BlockedCall& blocked : replayed.graph.blocked_calls) {
    for (const int rank_index : blocked.absent) {
      if (replayed.StateOf(rank_index) != StopPoint::kWaiting) missed[rank_index] = &blocked;
    }
  }
  return missed;
}

// Each rank's checkpoint writer is a daemon process, which the rank stops as it exits. One writer
// is always the first, and that is no crash as long as none of the others is held up by it.
bool IsOrderlyShutdown(const ReplayedJob& replayed, const FirstDeaths& deaths) {
  const Context& context = replayed.context;
  const auto was_dismissed = [&](int rank_index) {
    return replayed.FailureOf(rank_index).by_parent && !deaths.missed.contains(rank_index);
  };
  const auto is_undisturbed = [&](int rank_index) {
    const int p = replayed.ProcessAt(rank_index);
    if (p < 0 || context.FinishedNormally(p)) return true;
    const bool may_be_stuck =
        deaths.outlived_by >= context.options.stall_after && !context.LastCallsFinished(p);
    return !may_be_stuck && !WasKeptWaiting(replayed, rank_index) &&
           (!replayed.ProcessOfIndex(rank_index).ended() || context.failures[p].by_parent);
  };
  return std::ranges::all_of(deaths.rank_indices, was_dismissed) &&
         std::ranges::all_of(std::views::iota(0, static_cast<int>(context.job.ranks.size())),
                             is_undisturbed);
}

}  // namespace

Nanos ShortestTellingWait(const Context& context, int process) {
  return DiedOfFault(context.job.processes[process])
             ? std::max(context.options.stall_after, kShortestHang)
             : kShortestHang;
}

FirstDeaths FindFirstDeaths(const ReplayedJob& replayed) {
  FirstDeaths deaths{.missed = MissedRanks(replayed)};
  deaths.rank_indices = FirstToDie(replayed, deaths.outlived_by, deaths.launcher_reacted);
  if (!deaths.rank_indices.empty() && IsOrderlyShutdown(replayed, deaths))
    return {.missed = std::move(deaths.missed)};
  return deaths;
}

}  // namespace ncclspy
