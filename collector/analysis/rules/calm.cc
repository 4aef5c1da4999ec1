#include "collector/analysis/rules/calm.h"

#include <algorithm>
#include <limits>

#include "absl/strings/str_cat.h"
#include "collector/analysis/activity/pauses.h"
#include "collector/model/wording.h"

namespace ncclspy {
namespace {

bool ShowsCalls(const Process& process) {
  return process.source != Source::kLog ||
         std::ranges::any_of(process.calls, [](const Call& c) { return c.index != 0; });
}

bool TimedOut(const Process& process) {
  return std::ranges::any_of(process.memberships, &Membership::timed_out);
}

// The ranks that have exited cleanly and after which nobody has called NCCL. `quiet` is the time
// since the latest call of a rank that lives on.
std::vector<int> RanksThatLeftLast(const Job& job, Nanos quiet) {
  std::vector<int> ranks;
  for (const Rank& rank : job.ranks) {
    if (rank.process < 0) continue;
    const Process& process = job.processes[rank.process];
    if (EndedCleanly(process) && process.sampled - process.last_alive <= quiet)
      ranks.push_back(rank.rank);
  }
  return ranks;
}

bool HasClosedEverything(const Process& process) {
  return !process.memberships.empty() && !process.memberships_incomplete &&
         std::ranges::none_of(process.memberships, [](const Membership& m) {
           return m.state == CommState::kReady || m.state == CommState::kCreating;
         });
}

Verdict Idle(const Context& context, Nanos quiet, bool all_seen) {
  Verdict verdict{.kind = Kind::kIdle, .confidence = Confidence::kLikely};
  verdict.summary =
      absl::StrCat("All calls match, and no rank has called NCCL for ", FormatDuration(quiet), ".");
  const bool gpus_are_done = std::ranges::all_of(context.job.processes, [](const Process& process) {
    return !process.calls.empty() && process.calls.back().progress == Progress::kDone;
  });
  if (gpus_are_done) {
    verdict.reasons = {
        "The GPUs have finished every operation, so the ranks are busy or waiting outside NCCL."};
    if (all_seen) verdict.confidence = Confidence::kCertain;
    return verdict;
  }
  verdict.reasons = {"Nothing shows that an operation is unfinished."};
  if (!all_seen)
    verdict.reasons.emplace_back("They may be waiting for ranks on other nodes or not recorded.");
  verdict.next_step = all_seen ? "If the job should be moving, run it with NCCLSPY_GPU_PROGRESS=1 "
                                 "to see whether the GPUs are stuck."
                               : "If the job should be moving, collect from all of its nodes; "
                                 "NCCLSPY_GPU_PROGRESS=1 shows whether the GPUs are stuck.";
  return verdict;
}

}  // namespace

Verdict DescribeCalm(const Context& context, const Absences& absences,
                     std::vector<Finding>& warnings) {
  const Job& job = context.job;
  const auto& processes = job.processes;
  if (std::ranges::none_of(processes, ShowsCalls) || std::ranges::any_of(processes, TimedOut)) {
    return {.kind = Kind::kUnknown,
            .confidence = Confidence::kUnknown,
            .code = "NO_EVIDENCE",
            .summary = "The evidence does not show where the ranks stood."};
  }
  const bool all_seen = AllSeen(job);
  const bool is_recorded = processes.front().source == Source::kSegment;
  Verdict verdict{.confidence =
                      all_seen && is_recorded ? Confidence::kCertain : Confidence::kLikely};
  Nanos quiet = std::numeric_limits<Nanos>::max();
  for (size_t p = 0; p < processes.size(); ++p) {
    if (!EndedCleanly(processes[p])) quiet = std::min(quiet, context.activities[p].quiet());
  }
  const bool killed = is_recorded && std::ranges::all_of(processes, &Process::ended) &&
                      std::ranges::any_of(processes, Failed);

  if (!is_recorded) {
    verdict.summary = "All calls that are shown match, and none is left waiting.";
  } else if (std::ranges::all_of(processes, EndedCleanly)) {
    verdict.summary = "All calls match, and the job ended cleanly.";
  } else if (std::ranges::all_of(
                 processes, [](const Process& p) { return p.started == 0 && p.calls.empty(); })) {
    verdict = {.kind = Kind::kIdle,
               .confidence = Confidence::kLikely,
               .summary = "No rank has called NCCL yet."};
  } else if (context.was_suspended && !killed) {
    verdict = {.kind = Kind::kIdle,
               .confidence = Confidence::kLikely,
               .summary = "All calls match; the whole job is suspended, or has only just resumed."};
  } else if (quiet >= context.options.stall_after && absences.longest.awaited.empty()) {
    verdict = Idle(context, quiet, all_seen);
  } else if (killed) {
    verdict.summary = "All calls match; the job was killed as a whole while it was moving.";
  } else if (absences.longest.waited >= kSecond) {
    verdict.summary = absl::StrCat(
        "All calls match so far; others have waited ", FormatDuration(absences.longest.waited),
        " for ", FormatRanks(absences.longest.awaited), ", which is not a fault yet.");
  } else if (const std::vector<int> left = RanksThatLeftLast(job, quiet); !left.empty()) {
    // As under Lightning, whose rank 0 is the launcher and does not wait for the other ranks.
    verdict.summary = absl::StrCat("All calls match; ", FormatRanks(left),
                                   " ended cleanly, and no rank has called NCCL since.");
  } else if (std::ranges::all_of(processes, HasClosedEverything)) {
    verdict.summary = "All calls match, and the ranks have closed their communicators.";
  } else {
    verdict.summary = "All calls match, and the job is moving.";
  }
  if (verdict.kind == Kind::kHealthy && DeathsAreBlurred(job)) {
    verdict.confidence = Confidence::kLikely;
    verdict.reasons.emplace_back(
        "Heartbeats were late, so a rank that died just before the others would not stand out.");
    verdict.next_step = "Add the job's log, which names a rank that crashed.";
  }
  if (killed)
    warnings.push_back(
        Warning("JOB_KILLED",
                "All ranks ended together, without calling exit, and none of them stands out."));
  verdict.waited = absences.longest.waited;
  verdict.waiting_site = absences.longest.site;
  return verdict;
}

}  // namespace ncclspy
