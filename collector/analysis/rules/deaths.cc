#include "collector/analysis/rules/deaths.h"

#include <algorithm>
#include <functional>
#include <map>
#include <optional>
#include <ranges>
#include <string>

#include "absl/strings/str_cat.h"
#include "collector/analysis/activity/pauses.h"
#include "collector/analysis/blame/sides.h"
#include "collector/analysis/rules/nccl_errors.h"
#include "collector/model/wording.h"

namespace ncclspy {
namespace {

constexpr Nanos kLongWait = kSecond;
constexpr Nanos kShortestWait = 100 * kMillisecond;

bool WasKeptWaiting(const ReplayedJob& replayed, int rank_index) {
  const int p = replayed.ProcessAt(rank_index);
  const StopPoint& stop = replayed.graph.stops[rank_index];
  // Giving up on a call shows a wait however short, and so does a wait that counts as a fault.
  const Context& context = replayed.context;
  const Nanos telling = context.activities[p].aborted != 0
                            ? kShortestWait
                            : std::clamp(context.options.stall_after, kShortestWait, kLongWait);
  const Activity& activity = context.activities[p];
  const Nanos draining = activity.last_move - activity.last_call;
  const bool was_moving = draining > 0 && activity.still() < telling && activity.aborted == 0;
  return (!was_moving &&
          ((stop.state != StopPoint::kFree && replayed.TimeIn(rank_index, stop.step) >= telling) ||
           replayed.TimeUnfinished(p) >= kLongWait)) ||
         LossOfPeer(replayed.job().processes[p]) != nullptr;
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
    return replayed.job().processes[replayed.ProcessAt(rank_index)];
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
    const Activity& activity = replayed.context.activities[replayed.ProcessAt(rank_index)];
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
                            replayed.graph.stops[deaths.first.front()].state == StopPoint::kFree;
  deaths.stands_out = deaths.outlived_by > 0 || failed_alone;
  // A kill of the whole job does not reach a busy host's processes at quite the same moment.
  if (std::ranges::all_of(rank_indices, was_killed) && deaths.first.size() > 1 &&
      deaths.outlived_by < kLaunchersDelay) {
    return {.first = rank_indices};
  }
  return deaths;
}

bool FailedAlike(const Job& job) {
  return job.processes.size() > 1 && std::ranges::all_of(job.processes, [&](const Process& p) {
           const Process& first = job.processes.front();
           return Failed(p) && p.exit_status && p.exit_status == first.exit_status &&
                  (!ShareClock(p, first) ||
                   std::abs(p.last_alive - first.last_alive) < 2 * kLongWait);
         });
}

// Whether an operation had long been unfinished by the time of the first death.
bool WasAlreadyStalled(const ReplayedJob& replayed, Nanos outlived_by) {
  for (int rank_index = 0; rank_index < std::ssize(replayed.job().ranks); ++rank_index) {
    const int p = replayed.ProcessAt(rank_index);
    if (p < 0) continue;
    const StopPoint& stop = replayed.graph.stops[rank_index];
    const Nanos stuck = stop.state != StopPoint::kFree ? replayed.TimeIn(rank_index, stop.step)
                                                       : replayed.TimeUnfinished(p);
    if (stuck >= outlived_by + kLongWait) return true;
  }
  return false;
}

// How much longer `a` lived than `b`, by each one's own clock. It must show both since their last
// calls and since they last made a communicator together, as either may have been ahead at one.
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
    if (p >= 0 && job.processes[p].source == Source::kSegment)
      hosts[job.processes[p].clock].push_back(rank_index);
  }
  const auto quiet = [&](int rank_index) {
    return replayed.context.activities[replayed.ProcessAt(rank_index)].quiet();
  };
  Nanos longest_quiet = 0;
  int quietest = -1;
  for (const auto& [clock, rank_indices] : hosts) {
    for (const int rank_index : rank_indices) {
      if (quietest < 0 || quiet(rank_index) > quiet(quietest)) quietest = rank_index;
      // One that was killed in a pause of its own outlived nobody.
      const bool was_pausing = Failed(job.processes[replayed.ProcessAt(rank_index)]) &&
                               !WasKeptWaiting(replayed, rank_index);
      if (!was_pausing) longest_quiet = std::max(longest_quiet, quiet(rank_index));
    }
  }

  // Where every host has ended, a short wait elsewhere may be the job's usual rhythm.
  const bool all_ended = std::ranges::all_of(job.processes, &Process::ended);
  const Nanos telling_wait =
      all_ended ? std::max(kLongWait, replayed.context.options.stall_after) : kLongWait;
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
    // The others may instead have fallen quiet first, during a pause that these then came out of.
    const bool died_with_the_rest = all_ended && lead && *lead < kLongWait;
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
  // Unless it is one host against several, the job may have been stopped, and a host slow to go.
  if (alone.empty() && with_their_host.empty() && short_lived.size() == 1 && hosts.size() > 2)
    std::tie(with_their_host, outlived_by) = short_lived.front();
  return alone.empty() ? with_their_host : alone;
}

bool AnyGaveUp(const Context& context) {
  return std::ranges::any_of(context.activities, [](const Activity& a) { return a.aborted != 0; });
}

// The ranks that are awaited and do not wait themselves, each with a call that lacks it.
using Missed = std::map<int, const BlockedCall*>;

Missed MissedRanks(const ReplayedJob& replayed) {
  Missed missed;
  for (const BlockedCall& blocked : replayed.graph.blocked_calls) {
    for (const int rank_index : blocked.absent) {
      if (replayed.graph.stops[rank_index].state != StopPoint::kWaiting)
        missed[rank_index] = &blocked;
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
  const Process& suspect = replayed.job().processes[replayed.ProcessAt(rank_index)];
  if (!Failed(suspect)) return {};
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

// How long others had been waiting for a rank, and where, by the time it died.
struct WaitBeforeDeath {
  Nanos length = 0;
  uint64_t site = 0;
};

WaitBeforeDeath LongestWaitFor(const ReplayedJob& replayed, int rank_index, Nanos outlived_by) {
  const Nanos still = replayed.context.activities[replayed.ProcessAt(rank_index)].still();
  WaitBeforeDeath longest;
  for (const BlockedCall& blocked : replayed.graph.blocked_calls) {
    if (std::ranges::count(blocked.absent, rank_index) == 0) continue;
    for (const BlockedCall::Waiter& waiter : blocked.waiters) {
      const Nanos waited = replayed.TimeIn(waiter.rank_index, waiter.step) - outlived_by;
      if (std::min(waited, still) > longest.length)
        longest = {std::min(waited, still), replayed.WaitingSite(waiter)};
    }
  }
  return longest;
}

// Whoever kills a hung job reaches its ranks in some order, and a waiting rank may ignore all but
// SIGKILL. So a signal that ends a long absence says little, unless the job then went on for
// longer.
bool WasKilledInAHang(const ReplayedJob& replayed, int rank_index, Nanos outlived_by) {
  const Job& job = replayed.job();
  const int rank = job.ranks[rank_index].rank;
  const auto explains_death = [&](const Event& event) {
    return event.role == Role::kDeath && event.code != "JOB_KILLED" &&
           (event.code.ends_with("OOM_KILL") || std::ranges::count(event.ranks, rank) > 0);
  };
  if (job.processes[replayed.ProcessAt(rank_index)].liveness != Liveness::kDead ||
      !std::ranges::all_of(job.processes, &Process::ended) ||
      std::ranges::any_of(job.events, explains_death))
    return false;
  const DiagnosisOptions& options = replayed.context.options;
  const WaitBeforeDeath wait = LongestWaitFor(replayed, rank_index, outlived_by);
  const auto learned = options.patience_at_site.find(wait.site);
  return wait.length >= std::max({kLongWait, options.stall_after, outlived_by}) &&
         (learned == options.patience_at_site.end() || wait.length >= learned->second);
}

}  // namespace

std::optional<Candidate> FindCrash(const ReplayedJob& replayed, std::vector<Finding>& warnings) {
  const Job& job = replayed.job();
  Missed missed = MissedRanks(replayed);
  Nanos outlived_by = 0;
  std::vector<int> rank_indices = FirstToDie(replayed, outlived_by);
  if (rank_indices.empty() && !AnyGaveUp(replayed.context))
    rank_indices = AloneAbsentAndFirstSilent(replayed, missed);
  if (rank_indices.empty()) return std::nullopt;

  const auto is_missed = [&](int rank_index) { return missed.contains(rank_index); };
  if (std::ranges::any_of(rank_indices, is_missed)) {
    std::erase_if(rank_indices, std::not_fn(is_missed));
  } else if (FailedAlike(job) || WasAlreadyStalled(replayed, outlived_by)) {
    return std::nullopt;
  }

  if (std::ranges::all_of(rank_indices, [&](int rank_index) {
        return WasKilledInAHang(replayed, rank_index, outlived_by);
      })) {
    const std::vector<int> ranks = RanksOf(job, rank_indices);
    warnings.push_back(Warning(
        "RANK_CRASHED",
        RanksThat(ranks, "was", "were") +
            " also the first to die. Unless the job was stopped from outside, that is a crash.",
        ranks));
    return std::nullopt;
  }

  const int rank_index = rank_indices.front();
  const Process& process = job.processes[replayed.ProcessAt(rank_index)];
  Candidate cause{.kind = Kind::kCrashed,
                  .culprits = RanksOf(job, rank_indices),
                  .code = "RANK_CRASHED",
                  .waits = replayed.WaitsLeadingTo(rank_indices)};
  const std::optional<CallView> last = LastCallOf(job, job.ranks[rank_index].rank);
  cause.summary = absl::StrCat(
      RanksThat(cause.culprits, "", ""),
      process.liveness == Liveness::kExited
          ? absl::StrCat("exited with status ", *process.exit_status)
          : "died",
      " first", last ? absl::StrCat("; the last call was ", Name(last->call.op), AtSite(last)) : "",
      ".");
  if (process.liveness == Liveness::kDead)
    cause.reasons.emplace_back(
        "It never called exit: a signal or the out-of-memory killer ended it.");
  if (outlived_by > 0) {
    cause.reasons.push_back(
        absl::StrCat("It was not waiting for anyone, and other ranks outlived it by ",
                     FormatDuration(outlived_by), "."));
  }
  if (const Nanos awaited = LongestWaitFor(replayed, rank_index, outlived_by).length;
      awaited >= std::max(kLongWait, replayed.context.options.stall_after)) {
    cause.reasons.push_back(
        absl::StrCat("By then the others had waited ", FormatDuration(awaited), " for it."));
  }
  if (!process.errors.empty() && !process.errors.back().text.empty()) {
    cause.reasons.push_back("NCCL's last error there: " + process.errors.back().text);
  }
  if (is_missed(rank_index))
    cause.first_divergence = replayed.DivergenceAt(*missed[rank_index], cause.culprits);
  const bool all_seen = AllSeen(job);
  const bool certain = all_seen && rank_indices.size() == 1 && outlived_by > 0 &&
                       (is_missed(rank_index) || outlived_by >= kLongWait);
  cause.confidence = certain ? Confidence::kCertain : Confidence::kLikely;
  return cause;
}

std::optional<Candidate> FindCommonFailure(const ReplayedJob& replayed) {
  const Job& job = replayed.job();
  const auto exited_badly = [](const Process& p) {
    return p.source == Source::kSegment && p.liveness == Liveness::kExited && Failed(p);
  };
  const auto failed = std::ranges::find_if(job.processes, exited_badly);
  if (failed == job.processes.end()) return std::nullopt;
  std::vector<int> ranks;
  for (const Rank& rank : job.ranks) {
    if (rank.process >= 0 && exited_badly(job.processes[rank.process])) ranks.push_back(rank.rank);
  }
  const bool alone = job.ranks.size() == 1;
  return Candidate{.kind = Kind::kCrashed,
                   .culprits = alone ? ranks : std::vector<int>{},
                   .confidence = Confidence::kLikely,
                   .code = "JOB_FAILED",
                   .summary = absl::StrCat(RanksThat(ranks, "exited", "exited"),
                                           " with an error (status ", *failed->exit_status, ")",
                                           alone ? "." : ", and no rank clearly failed first.")};
}

}  // namespace ncclspy
