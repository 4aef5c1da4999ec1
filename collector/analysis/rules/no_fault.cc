#include <algorithm>
#include <limits>

#include "absl/strings/str_cat.h"
#include "collector/analysis/activity/live_stacks.h"
#include "collector/analysis/activity/pauses.h"
#include "collector/analysis/rules/rules.h"
#include "collector/model/wording.h"

namespace ncclspy {
namespace {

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

std::vector<int> RanksStoppedByParents(const Context& context) {
  std::vector<int> ranks;
  for (const Rank& rank : context.job.ranks) {
    if (rank.process >= 0 && context.FailedForGood(rank.process) &&
        context.failures[rank.process].by_parent)
      ranks.push_back(rank.rank);
  }
  return ranks;
}

// Says who ended the ranks, of a job in which none crashed.
void NoteKill(const Context& context, const std::vector<int>& stopped_by_parents, Notes& notes) {
  const auto& sent = context.job.processes.front().signalled;
  if (context.all_ended && sent && context.failures.front().cause == Failure::kStopped) {
    notes.Warn(Code::kJobKilled, absl::StrCat("Process ", sent->sender, " stopped the ranks with ",
                                              SignalName(sent->signal), "."));
  } else if (!stopped_by_parents.empty()) {
    notes.Warn(Code::kJobKilled, RanksThat(stopped_by_parents, "was stopped by its parent process.",
                                           "were stopped by their parent processes."));
  } else if (context.all_ended) {
    notes.Warn(Code::kJobKilled,
               "All ranks ended together, without calling exit, and none of them stands out.");
  }
}

bool HasClosedEverything(const Process& process) {
  return !process.memberships.empty() && !process.memberships_incomplete &&
         std::ranges::none_of(process.memberships, [](const Membership& m) {
           return m.state == CommState::kReady || m.state == CommState::kCreating;
         });
}

// `match` says how much was compared.
Verdict Idle(const Context& context, const std::string& match, Nanos quiet) {
  const bool all_seen = AllSeen(context.job);
  Verdict verdict{
      .kind = Kind::kIdle,
      .confidence = Confidence::kLikely,
      .summary = absl::StrCat(match, ", and no rank has called ", LibrariesOf(context.job), " for ",
                              FormatDuration(quiet), ".")};
  const bool gpus_are_done = std::ranges::all_of(context.job.processes, [](const Process& process) {
    return !process.calls.empty() && process.calls.back().progress == Progress::kDone &&
           process.BackendOf(process.calls.back().membership) == Backend::kNccl;
  });
  if (const std::string places = DescribeFolds(FoldLiveStacks(context)); !places.empty())
    verdict.reasons = {places};
  if (std::ranges::none_of(context.job.communicators, [](const Communicator& communicator) {
        return communicator.backend == Backend::kNccl;
      }))
    return verdict;
  if (gpus_are_done) {
    verdict.reasons.emplace_back(
        "The GPUs have finished every operation, so the ranks are busy or waiting outside NCCL.");
    if (all_seen) verdict.confidence = Confidence::kCertain;
    return verdict;
  }
  if (std::ranges::any_of(context.activities, &Activity::in_kernel)) {
    verdict.reasons.emplace_back("The transport counters show an operation under way.");
    return verdict;
  }
  verdict.reasons.emplace_back("Nothing shows that an operation is unfinished.");
  if (!all_seen)
    verdict.reasons.emplace_back("They may be waiting for ranks on other nodes or not recorded.");
  verdict.next_step = all_seen ? "If the job should be moving, run it with NCCLSPY_GPU_PROGRESS=1 "
                                 "to see whether the GPUs are stuck."
                               : "If the job should be moving, collect from all of its nodes; "
                                 "NCCLSPY_GPU_PROGRESS=1 shows whether the GPUs are stuck.";
  return verdict;
}

// Only a rank that has stopped can be stuck in its last call.
void NoteUnvouchedRanks(const Context& context, Notes& notes) {
  std::vector<int> ranks;
  for (const Rank& rank : context.job.ranks) {
    const int p = rank.process;
    if (p >= 0 && context.job.processes[p].has(Facet::kHeartbeat) && !context.FinishedNormally(p) &&
        !context.recovery.is_left_behind[p] && context.HasStopped(p) &&
        !context.LastCallsFinished(p))
      ranks.push_back(rank.rank);
  }
  if (ranks.empty()) return;
  notes.gaps.push_back(
      absl::StrCat("On ", FormatRanks(ranks),
                   ", neither a watchdog nor GPU progress shows whether the last calls finished."));
}

Verdict VerdictOfRecording(const Facts& facts, Notes& notes) {
  const Context& context = facts.context;
  const auto& processes = facts.job.processes;
  const LongestWait& longest = facts.roots.longest;
  const std::string match =
      facts.comparison.is_complete ? "All calls match" : "No calls are known to differ";
  Nanos quiet = std::numeric_limits<Nanos>::max();
  for (size_t p = 0; p < processes.size(); ++p) {
    if (!EndedCleanly(processes[p]) && processes[p].has(Facet::kHeartbeat) &&
        !context.recovery.is_left_behind[p] &&
        (context.all_ended || !context.failures[p].by_parent))
      quiet = std::min(quiet, context.activities[p].quiet());
  }
  if (quiet == std::numeric_limits<Nanos>::max())
    return {.summary = match + ", and the job ended cleanly."};
  if (std::ranges::all_of(processes,
                          [](const Process& p) { return p.started == 0 && p.calls.empty(); }))
    return {.kind = Kind::kIdle,
            .confidence = Confidence::kLikely,
            .summary = "No rank has called NCCL yet."};
  const std::vector<int> stopped_by_parents = RanksStoppedByParents(context);
  NoteKill(context, stopped_by_parents, notes);
  if (!context.all_ended && context.was_suspended) {
    return {.kind = Kind::kIdle,
            .confidence = Confidence::kLikely,
            .summary = match + "; the whole job is suspended, or has only just resumed."};
  }
  NoteUnvouchedRanks(context, notes);
  if (quiet >= context.options.stall_after && longest.awaited.empty())
    return Idle(context, match, quiet);
  if (context.all_ended)
    return {.summary = match + "; the job was killed as a whole while it was moving."};
  if (longest.waited >= kShortestHang) {
    return {.summary =
                absl::StrCat(match, " so far; others have waited ", FormatDuration(longest.waited),
                             " for ", FormatRanks(longest.awaited), ", which is not a fault yet.")};
  }
  if (!stopped_by_parents.empty())
    return {.summary = absl::StrCat(match, "; no rank is known to wait for ",
                                    FormatRanks(stopped_by_parents), ", now stopped.")};
  // As under Lightning, whose rank 0 is the launcher and does not wait for the other ranks.
  if (const std::vector<int> left = RanksThatLeftLast(facts.job, quiet); !left.empty())
    return {.summary = absl::StrCat(match, "; ", FormatRanks(left),
                                    " ended cleanly, and no rank has called ",
                                    LibrariesOf(facts.job), " since.")};
  if (std::ranges::all_of(processes, HasClosedEverything))
    return {.summary = match + ", and the ranks have closed their communicators."};
  return {.summary = match + ", and the job is moving."};
}

}  // namespace

Candidate NoFault(const Facts& facts, Notes& notes) {
  const Job& job = facts.job;
  const auto timed_out = [](const Process& p) {
    return std::ranges::any_of(p.memberships, &Membership::timed_out);
  };
  if (std::ranges::any_of(job.processes, timed_out)) {
    return {.verdict = {.kind = Kind::kUnknown,
                        .confidence = Confidence::kUnknown,
                        .code = Code::kNoEvidence,
                        .summary = "The evidence does not show where the ranks stood."}};
  }
  if (!AnyHas(job, Facet::kHeartbeat))
    return {.verdict = {.confidence = Confidence::kLikely,
                        .summary = "All calls that are shown match, and none is left waiting."}};
  Verdict verdict = VerdictOfRecording(facts, notes);
  if (!AllSeen(job) || !facts.comparison.is_complete) verdict.confidence = Confidence::kLikely;
  if (verdict.kind == Kind::kHealthy && DeathsAreBlurred(job)) {
    verdict.confidence = Confidence::kLikely;
    verdict.reasons.emplace_back(
        "Heartbeats were late, so a rank that died just before the others would not stand out.");
    verdict.next_step = "Add the job's log, which names a rank that crashed.";
  }
  verdict.waited = facts.roots.longest.waited;
  verdict.waiting_site = facts.roots.longest.site;
  return {.verdict = std::move(verdict)};
}

}  // namespace ncclspy
