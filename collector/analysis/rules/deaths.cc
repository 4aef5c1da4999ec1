#include <algorithm>
#include <csignal>
#include <functional>

#include "absl/strings/str_cat.h"
#include "collector/analysis/match/joiners.h"
#include "collector/analysis/rules/rules.h"
#include "collector/model/catalogue.h"
#include "collector/model/wording.h"

namespace ncclspy {
namespace {

// Ranks that lose a peer exit with its status too, but raise no exception of their own.
bool FailedAlike(const Context& context) {
  const Job& job = context.job;
  const auto raisers = std::ranges::count_if(
      context.activities, [](const Activity& activity) { return activity.exception != nullptr; });
  if (raisers > 0) return raisers > 1 && raisers == std::ssize(job.processes);
  return job.processes.size() > 1 && std::ranges::all_of(job.processes, [&](const Process& p) {
           const Process& first = job.processes.front();
           return Failed(p) && p.exit_status && p.exit_status == first.exit_status &&
                  (!ShareClock(p, first) ||
                   std::abs(p.last_alive - first.last_alive) < kCommonExit);
         });
}

// Whether an operation had long been unfinished by the time of the first death.
bool WasAlreadyStalled(const ReplayedJob& replayed, int dead, Nanos outlived_by) {
  const Nanos telling = ShortestTellingWait(replayed.context, replayed.ProcessAt(dead));
  for (int rank_index = 0; rank_index < std::ssize(replayed.job().ranks); ++rank_index) {
    const int p = replayed.ProcessAt(rank_index);
    if (p < 0) continue;
    const StopPoint& stop = replayed.graph.stops[rank_index];
    const Nanos stuck = stop.state != StopPoint::kFree ? replayed.TimeIn(rank_index, stop.step)
                                                       : replayed.TimeUnfinished(p);
    if (stuck >= outlived_by + telling) return true;
  }
  return false;
}

// How long others had been waiting for a rank, and where, by the time it died.
struct WaitBeforeDeath {
  Nanos length = 0;
  uint64_t site = 0;
};

WaitBeforeDeath LongestWaitFor(const ReplayedJob& replayed, int rank_index, Nanos outlived_by) {
  const Nanos still = replayed.ActivityOf(rank_index).still();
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

// Rank 0 has waited a minute for rank 1 when the job is cancelled. Rank 1 dies of the SIGTERM, and
// rank 0, in a CUDA call, only of the SIGKILL 30 s later. Rank 1 was missing, and did not crash.
bool WasKilledInAHang(const ReplayedJob& replayed, int rank_index, Nanos outlived_by) {
  const Job& job = replayed.job();
  const int rank = job.ranks[rank_index].rank;
  const auto explains_death = [&](const Event& event) {
    return event.role == Role::kDeath && event.code != Code::kJobKilled &&
           (event.code == Code::kOomKill || event.code == Code::kCgroupOomKill ||
            std::ranges::count(event.ranks, rank) > 0);
  };
  const Process& process = replayed.ProcessOfIndex(rank_index);
  if (process.liveness != Liveness::kDead || DiedOfFault(process) ||
      replayed.ActivityOf(rank_index).exception != nullptr || !replayed.context.all_ended ||
      std::ranges::any_of(job.events, explains_death))
    return false;
  const DiagnosisOptions& options = replayed.context.options;
  const WaitBeforeDeath wait = LongestWaitFor(replayed, rank_index, outlived_by);
  const auto learned = options.patience_at_site.find(wait.site);
  return wait.length >= std::max({kShortestHang, options.stall_after, outlived_by}) &&
         (learned == options.patience_at_site.end() || wait.length >= learned->second);
}

// What follows "Rank 1".
std::string DescribeEnd(const Process& process, const Failure& failure) {
  if (process.liveness == Liveness::kExited)
    return absl::StrCat("exited with status ", *process.exit_status, " first");
  if (process.out_of_memory) return "died first, for lack of memory";
  // Its launcher may have stopped it as it shut down.
  if (failure.cause == Failure::kOwn && !process.exceptions.empty() && !DiedOfFault(process) &&
      process.fatal_signal != SIGABRT)
    return "failed first";
  return process.fatal_signal != 0 ? "died first, of " + SignalName(process.fatal_signal)
                                   : "died first";
}

void ExplainSignal(const Process& process, const Failure& failure, Verdict& verdict) {
  const std::string first = FormatRanks({verdict.culprits.front()});
  if (process.out_of_memory) {
    verdict.reasons.push_back("SIGKILL ended " + first +
                              ", and its cgroup has counted an out-of-memory kill.");
    verdict.next_step = EntryOf(Code::kOomKill).fix;
  } else if (failure.by_parent) {
    verdict.reasons.push_back(absl::StrCat("The ", SignalName(process.signalled->signal),
                                           " came from the parent, process ", process.parent_pid,
                                           "."));
  } else if (process.fatal_signal == SIGKILL) {
    verdict.reasons.push_back(
        process.signalled && process.signalled->signal == SIGKILL
            ? absl::StrCat("Process ", process.signalled->sender, " sent that signal.")
            : "Something outside the job sent that, or else the out-of-memory killer did.");
  } else if (process.liveness == Liveness::kDead && process.fatal_signal == 0) {
    verdict.reasons.push_back(Capitalised(first) +
                              " never called exit: a signal or the out-of-memory killer ended it.");
  }
}

Verdict VerdictOfCrash(const Facts& facts, const std::vector<int>& rank_indices) {
  const Job& job = facts.job;
  const ReplayedJob& replayed = facts.replayed;
  const Missed& missed = facts.deaths.missed;
  const Nanos outlived_by = facts.deaths.outlived_by;
  const int rank_index = rank_indices.front();
  const Process& process = replayed.ProcessOfIndex(rank_index);
  Verdict verdict{.kind = Kind::kCrashed,
                  .culprits = RanksOf(job, rank_indices),
                  .code = Code::kRankCrashed,
                  .waits = replayed.WaitsLeadingTo(rank_indices)};
  const std::optional<CallView> last =
      LastCallOf(job, job.ranks[rank_index].rank, Teardown::kLeftOut);
  verdict.summary = absl::StrCat(
      RanksThat(verdict.culprits, "", ""), DescribeEnd(process, replayed.FailureOf(rank_index)),
      last ? absl::StrCat("; the last call was ", Name(last->call.op), AtSite(last)) : "", ".");
  ExplainSignal(process, replayed.FailureOf(rank_index), verdict);
  if (facts.deaths.launcher_reacted) {
    verdict.reasons.emplace_back("The launcher saw that, and then stopped the other ranks.");
  } else if (outlived_by > 0) {
    verdict.reasons.push_back(
        absl::StrCat(rank_indices.size() == 1
                         ? "It was not waiting for anyone, and other ranks outlived it by "
                         : "They were not waiting for anyone, and other ranks outlived them by ",
                     FormatDuration(outlived_by), "."));
  }
  if (const Nanos awaited = LongestWaitFor(replayed, rank_index, outlived_by).length;
      awaited >= std::max(kShortestHang, replayed.context.options.stall_after)) {
    verdict.reasons.push_back(absl::StrCat("By then the others had waited ",
                                           FormatDuration(awaited), " for rank ",
                                           job.ranks[rank_index].rank, "."));
  }
  if (!process.errors.empty() && !process.errors.back().text.empty()) {
    verdict.reasons.push_back("NCCL's last error there: " + process.errors.back().text);
  }
  if (missed.contains(rank_index))
    verdict.first_divergence = replayed.DivergenceAt(*missed.at(rank_index), verdict.culprits);
  const bool all_seen = AllSeen(job);
  // Of two that died at one moment, the one that is missed may only have been slower, and then been
  // stopped by the launcher.
  const bool is_recorded =
      replayed.FailureOf(rank_index).cause == Failure::kOwn &&
      (facts.deaths.launcher_reacted || (missed.contains(rank_index) && outlived_by > 0));
  const bool certain =
      all_seen && facts.deaths.rank_indices.size() == 1 &&
      (is_recorded || outlived_by >= kShortestHang + kJitterMargin * process.last_alive_error);
  verdict.confidence = certain ? Confidence::kCertain : Confidence::kLikely;
  return verdict;
}

void ProposeCrash(const Facts& facts, Proposals& proposals) {
  const Nanos outlived_by = facts.deaths.outlived_by;
  std::vector<int> rank_indices = facts.deaths.rank_indices;
  const auto is_missed = [&](int rank_index) { return facts.deaths.missed.contains(rank_index); };
  if (std::ranges::any_of(rank_indices, is_missed)) {
    std::erase_if(rank_indices, std::not_fn(is_missed));
  } else if (rank_indices.empty() || FailedAlike(facts.context) ||
             WasAlreadyStalled(facts.replayed, rank_indices.front(), outlived_by)) {
    return;
  }
  if (std::ranges::all_of(rank_indices, [&](int rank_index) {
        return WasKilledInAHang(facts.replayed, rank_index, outlived_by);
      })) {
    const std::vector<int> ranks = RanksOf(facts.job, rank_indices);
    proposals.notes.Warn(
        Code::kRankCrashed,
        RanksThat(ranks, "was", "were") +
            " also the first to die. Unless the job was stopped from outside, that is a crash.",
        ranks);
    return;
  }
  Verdict verdict = VerdictOfCrash(facts, rank_indices);
  const auto is_blurred = [&](int rank_index) {
    const Failure& failure = facts.replayed.FailureOf(rank_index);
    return failure.cause != Failure::kOwn && failure.error > kLaunchersDelay;
  };
  if (rank_indices.size() > 1 && std::ranges::any_of(rank_indices, is_blurred)) {
    verdict = {
        .kind = Kind::kCrashed,
        .confidence = Confidence::kLikely,
        .code = Code::kRankCrashed,
        .summary = absl::StrCat(
            "One or more of ", FormatRanks(RanksOf(facts.job, facts.deaths.rank_indices)),
            " died first, on host ", facts.replayed.ProcessOfIndex(rank_indices.front()).host, "."),
        .reasons = {"Heartbeats were late there, so the rank that crashed does not stand out from "
                    "those that its launcher then stopped."},
        .next_step = "Add the job's log, which names a rank that crashed."};
  }
  Candidate& candidate = proposals.Add(Rule::kFirstDeath, std::move(verdict));
  candidate.yields_to_log = candidate.verdict.culprits.empty();
  for (const Rank& rank : facts.job.ranks) {
    if (rank.process >= 0 && facts.job.processes[rank.process].ended())
      candidate.accounts_for.push_back(rank.rank);
  }
}

void ProposeCommonFailure(const Context& context, Proposals& proposals) {
  const Job& job = context.job;
  std::vector<int> ranks;
  for (const Rank& rank : job.ranks) {
    if (rank.process < 0 || !context.FailedForGood(rank.process)) continue;
    const Process& process = job.processes[rank.process];
    if (context.failures[rank.process].cause == Failure::kOwn &&
        (ExitedWithError(process) || DiedOfFault(process) ||
         context.activities[rank.process].exception != nullptr))
      ranks.push_back(rank.rank);
  }
  if (ranks.empty()) return;
  const Process& example = *job.ProcessOfRank(ranks.front());
  const bool alone = job.ranks.size() == 1;
  const std::string how =
      example.exit_status ? absl::StrCat("exited with an error (status ", *example.exit_status, ")")
      : example.out_of_memory ? "died for lack of memory"
      : DiedOfFault(example)  ? "died of " + SignalName(example.fatal_signal)
                              : "failed";
  proposals.Add(
      Rule::kCommonFailure,
      {.kind = Kind::kCrashed,
       .culprits = alone ? ranks : std::vector<int>{},
       .confidence = Confidence::kLikely,
       .code = Code::kJobFailed,
       .summary = absl::StrCat(RanksThat(ranks, "", ""), how,
                               alone ? "." : ", and no rank clearly failed first."),
       .next_step = std::string(example.out_of_memory ? EntryOf(Code::kOomKill).fix : "")});
}

// The launcher stopped every rank that was seen because a child had failed. So that child had no
// segment yet, as after an ImportError.
void ProposeEarlyFailure(const Context& context, Proposals& proposals) {
  const Job& job = context.job;
  for (size_t p = 0; p < job.processes.size(); ++p) {
    if (context.failures[p].cause != Failure::kStopped ||
        !job.processes[p].signalled->after_failure)
      return;
  }
  const std::vector<int> unseen = UnseenOnSeenHosts(job);
  if (unseen.empty()) return;
  const bool is_one = unseen.size() == 1;
  proposals.Add(
      Rule::kEarlyFailure,
      {.kind = Kind::kCrashed,
       .culprits = is_one ? unseen : std::vector<int>{},
       .confidence = Confidence::kLikely,
       .code = Code::kRankCrashed,
       .summary = absl::StrCat(is_one ? "" : "One of ",
                               is_one ? Capitalised(FormatRanks(unseen)) : FormatRanks(unseen),
                               " failed before its first recorded call."),
       .reasons = {"The launcher saw a child fail, and then stopped the other ranks."}});
}

}  // namespace

// Ranks that died first, ranks that failed of which none stands out, and one that left no record.
void ProposeDeaths(const Facts& facts, Proposals& proposals) {
  ProposeCrash(facts, proposals);
  ProposeCommonFailure(facts.context, proposals);
  ProposeEarlyFailure(facts.context, proposals);
  std::vector<int> left_behind;
  for (const Rank& rank : facts.job.ranks) {
    if (rank.process >= 0 && facts.context.recovery.is_left_behind[rank.process])
      left_behind.push_back(rank.rank);
  }
  if (left_behind.empty()) return;
  proposals.notes.Warn(
      Code::kRankCrashed,
      RanksThat(left_behind, "died earlier, and the others went on with a new communicator."),
      left_behind);
}

}  // namespace ncclspy
