#include <algorithm>
#include <functional>

#include "absl/strings/str_cat.h"
#include "collector/analysis/rules/rules.h"
#include "collector/model/wording.h"

namespace ncclspy {
namespace {

bool FailedAlike(const Job& job) {
  return job.processes.size() > 1 && std::ranges::all_of(job.processes, [&](const Process& p) {
           const Process& first = job.processes.front();
           return Failed(p) && p.exit_status && p.exit_status == first.exit_status &&
                  (!ShareClock(p, first) ||
                   std::abs(p.last_alive - first.last_alive) < kCommonExit);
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
    if (stuck >= outlived_by + kShortestHang) return true;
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
  if (replayed.ProcessOfIndex(rank_index).liveness != Liveness::kDead ||
      !replayed.context.all_ended || std::ranges::any_of(job.events, explains_death))
    return false;
  const DiagnosisOptions& options = replayed.context.options;
  const WaitBeforeDeath wait = LongestWaitFor(replayed, rank_index, outlived_by);
  const auto learned = options.patience_at_site.find(wait.site);
  return wait.length >= std::max({kShortestHang, options.stall_after, outlived_by}) &&
         (learned == options.patience_at_site.end() || wait.length >= learned->second);
}

// On a busy host, rank 0's last heartbeat may be later than any before it, and make it seem to die
// before rank 1. Only a lead of several times the host's worst gap rules that out.
bool LeadIsBeyondJitter(const Job& job, const Process& dead) {
  Nanos jitter = 0;
  std::optional<Nanos> lead;
  for (const Process& other : job.processes) {
    if (!ShareClock(other, dead)) continue;
    jitter = std::max(jitter, other.last_alive_error);
    if (&other != &dead) lead = std::max(lead.value_or(0), other.last_alive - dead.last_alive);
  }
  return dead.liveness == Liveness::kExited || !lead || jitter <= kLaunchersDelay ||
         *lead > 3 * jitter;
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
      RanksThat(verdict.culprits, "", ""),
      process.liveness == Liveness::kExited
          ? absl::StrCat("exited with status ", *process.exit_status)
          : "died",
      " first", last ? absl::StrCat("; the last call was ", Name(last->call.op), AtSite(last)) : "",
      ".");
  if (process.liveness == Liveness::kDead)
    verdict.reasons.emplace_back(
        "It never called exit: a signal or the out-of-memory killer ended it.");
  if (outlived_by > 0) {
    verdict.reasons.push_back(
        absl::StrCat("It was not waiting for anyone, and other ranks outlived it by ",
                     FormatDuration(outlived_by), "."));
  }
  if (const Nanos awaited = LongestWaitFor(replayed, rank_index, outlived_by).length;
      awaited >= std::max(kShortestHang, replayed.context.options.stall_after)) {
    verdict.reasons.push_back(
        absl::StrCat("By then the others had waited ", FormatDuration(awaited), " for it."));
  }
  if (!process.errors.empty() && !process.errors.back().text.empty()) {
    verdict.reasons.push_back("NCCL's last error there: " + process.errors.back().text);
  }
  if (missed.contains(rank_index))
    verdict.first_divergence = replayed.DivergenceAt(*missed.at(rank_index), verdict.culprits);
  const bool all_seen = AllSeen(job);
  // Of two that died at one moment, the one that is missed may only have been slower, and then been
  // stopped by the launcher.
  const bool certain = all_seen && facts.deaths.rank_indices.size() == 1 && outlived_by > 0 &&
                       LeadIsBeyondJitter(job, process) &&
                       (missed.contains(rank_index) || outlived_by >= kShortestHang);
  verdict.confidence = certain ? Confidence::kCertain : Confidence::kLikely;
  return verdict;
}

void ProposeCrash(const Facts& facts, Proposals& proposals) {
  const Nanos outlived_by = facts.deaths.outlived_by;
  std::vector<int> rank_indices = facts.deaths.rank_indices;
  const auto is_missed = [&](int rank_index) { return facts.deaths.missed.contains(rank_index); };
  if (std::ranges::any_of(rank_indices, is_missed)) {
    std::erase_if(rank_indices, std::not_fn(is_missed));
  } else if (rank_indices.empty() || FailedAlike(facts.job) ||
             WasAlreadyStalled(facts.replayed, outlived_by)) {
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
    return facts.replayed.ProcessOfIndex(rank_index).last_alive_error > kLaunchersDelay;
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
    if (rank.process >= 0 && context.FailedForGood(rank.process) &&
        ExitedWithError(job.processes[rank.process]))
      ranks.push_back(rank.rank);
  }
  if (ranks.empty()) return;
  const bool alone = job.ranks.size() == 1;
  proposals.Add(Rule::kCommonFailure,
                {.kind = Kind::kCrashed,
                 .culprits = alone ? ranks : std::vector<int>{},
                 .confidence = Confidence::kLikely,
                 .code = Code::kJobFailed,
                 .summary = absl::StrCat(RanksThat(ranks, "exited with an error (status "),
                                         *job.ProcessOfRank(ranks.front())->exit_status, ")",
                                         alone ? "." : ", and no rank clearly failed first.")});
}

}  // namespace

// Ranks that died first, and ranks that exited with an error of which none stands out.
void ProposeDeaths(const Facts& facts, Proposals& proposals) {
  ProposeCrash(facts, proposals);
  ProposeCommonFailure(facts.context, proposals);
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
