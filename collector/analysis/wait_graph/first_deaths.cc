#include "collector/analysis/wait_graph/first_deaths.h"

#include <algorithm>
#include <optional>
#include <ranges>
#include <string>

#include "collector/analysis/activity/pauses.h"

namespace ncclspy {
namespace {

bool WasKeptWaiting(const ReplayedJob& replayed, int rank_index) {
  const int p = replayed.ProcessAt(rank_index);
  const StopPoint& stop = replayed.graph.stops[rank_index];
  // A rank that aborted was waiting, however briefly. So was one past a short --stall-after.
  const Context& context = replayed.context;
  const Nanos telling = context.activities[p].aborted != 0
                            ? kUsualSkew
                            : std::clamp(context.options.stall_after, kUsualSkew, kShortestHang);
  const Activity& activity = context.activities[p];
  const Nanos draining = activity.last_move - activity.last_call;
  const bool was_moving = draining > 0 && activity.still() < telling && activity.aborted == 0;
  return (!was_moving &&
          ((stop.state != StopPoint::kFree && replayed.TimeIn(rank_index, stop.step) >= telling) ||
           replayed.TimeUnfinished(p) >= kShortestHang)) ||
         LossOfPeer(replayed.job().processes[p], context.recovery.recovered_at[p]) != nullptr;
}

// What happened on one host.
struct HostDeaths {
  std::vector<int> first;  // The ranks that failed first, at the same moment.
  Nanos outlived_by = 0;   // How much longer the others on the host lasted.
  bool has_others = false;
  bool stands_out = false;  // From the others on the host.
};

HostDeaths DeathsAmong(const ReplayedJob& replayed, const std::vector<int>& rank_indices) {
  const auto process = [&](int rank_index) -> const Process& {
    return replayed.ProcessOfIndex(rank_index);
  };
  const Process* earliest = nullptr;
  Nanos suspension = 0;
  for (const int rank_index : rank_indices) {
    suspension = std::max(suspension, RecentSuspension(process(rank_index)));
    if (Failed(process(rank_index)) &&
        (earliest == nullptr || process(rank_index).last_alive < earliest->last_alive))
      earliest = &process(rank_index);
  }
  HostDeaths deaths;
  if (earliest == nullptr) return deaths;
  bool others_ended_cleanly = true;
  // A suspended job resumes to take its signal, and only some of its ranks get another beat in.
  const Nanos error =
      std::max(earliest->last_alive_error, suspension > 0 ? suspension + kLaunchersDelay : 0);
  const Nanos moment = earliest->last_alive + error + kSameMoment;
  for (const int rank_index : rank_indices) {
    const Activity& activity = replayed.ActivityOf(rank_index);
    // Its failure began when it gave up waiting, however long it then took to die.
    if (activity.aborted != 0 && activity.aborted < earliest->last_alive &&
        WasKeptWaiting(replayed, rank_index))
      return {};
    if (Failed(process(rank_index)) && process(rank_index).last_alive <= moment) {
      deaths.first.push_back(rank_index);
    } else {
      deaths.has_others = true;
      others_ended_cleanly &= EndedCleanly(process(rank_index));
      const Nanos end = std::max(activity.end, process(rank_index).last_alive);
      deaths.outlived_by = std::max(deaths.outlived_by, end - moment);
    }
  }
  // An exit with an error is a rank's own doing, unlike the signals that come with it.
  const auto was_killed = [&](int rank_index) {
    return process(rank_index).liveness == Liveness::kDead;
  };
  if (suspension == 0 && rank_indices.size() > 1 &&
      std::ranges::count_if(rank_indices, was_killed) + 1 == std::ssize(rank_indices) &&
      !std::ranges::all_of(deaths.first, was_killed)) {
    std::erase_if(deaths.first, was_killed);
    deaths.stands_out = true;
    return deaths;
  }
  const bool failed_alone = deaths.has_others && others_ended_cleanly && deaths.first.size() == 1 &&
                            replayed.StateOf(deaths.first.front()) == StopPoint::kFree;
  deaths.stands_out = deaths.outlived_by > 0 || failed_alone;
  // A kill of the whole job does not reach a busy host's processes at quite the same moment.
  if (std::ranges::all_of(rank_indices, was_killed) && deaths.first.size() > 1 &&
      deaths.outlived_by < kLaunchersDelay) {
    return {.first = rank_indices};
  }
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

std::vector<int> FirstToDie(const ReplayedJob& replayed, Nanos& outlived_by) {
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

// torchrun can stop the survivors within 30 ms, less than a busy host's heartbeats may be late. A
// lead of over one beat then counts only for the one rank that everybody else had got ahead of.
std::vector<int> AloneAbsentAndFirstSilent(const ReplayedJob& replayed, const Missed& missed) {
  if (missed.size() != 1) return {};
  const int rank_index = missed.begin()->first;
  if (WasKeptWaiting(replayed, rank_index)) return {};
  const Process& suspect = replayed.ProcessOfIndex(rank_index);
  if (!replayed.context.FailedForGood(replayed.ProcessAt(rank_index)) ||
      !suspect.has(Facet::kHeartbeat))
    return {};
  std::optional<Nanos> shared_pause;
  for (const Process& other : replayed.job().processes) {
    if (&other == &suspect || !ShareClock(other, suspect)) continue;
    if (!Failed(other) || RecentSuspension(other) > 0 ||
        other.last_alive <= suspect.last_alive + kSameMoment)
      return {};
    const Nanos pause = PauseSharedWith(suspect, other);
    shared_pause = std::min(pause, shared_pause.value_or(pause));
  }
  if (!shared_pause || suspect.last_alive_error - *shared_pause > kLaunchersDelay) return {};
  return {rank_index};
}

}  // namespace

FirstDeaths FindFirstDeaths(const ReplayedJob& replayed) {
  FirstDeaths deaths{.missed = MissedRanks(replayed)};
  deaths.rank_indices = FirstToDie(replayed, deaths.outlived_by);
  const auto gave_up = [](const Activity& activity) { return activity.aborted != 0; };
  if (deaths.rank_indices.empty() && std::ranges::none_of(replayed.context.activities, gave_up))
    deaths.rank_indices = AloneAbsentAndFirstSilent(replayed, deaths.missed);
  return deaths;
}

}  // namespace ncclspy
