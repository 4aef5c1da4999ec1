#include "collector/analysis/diagnose.h"

#include <algorithm>
#include <iterator>
#include <set>

#include "collector/analysis/explain/gaps.h"
#include "collector/analysis/explain/timeline.h"
#include "collector/analysis/rules/absences.h"
#include "collector/analysis/rules/calm.h"
#include "collector/analysis/rules/configuration.h"
#include "collector/analysis/rules/creation.h"
#include "collector/analysis/rules/deadlocks.h"
#include "collector/analysis/rules/deaths.h"
#include "collector/analysis/rules/divergences.h"
#include "collector/analysis/rules/nccl_errors.h"
#include "collector/analysis/rules/reported_causes.h"
#include "collector/analysis/rules/stale_ids.h"
#include "collector/analysis/rules/stalls.h"
#include "collector/analysis/slowdown/timing.h"

namespace ncclspy {
namespace {

constexpr size_t kMostCauses = 16;

void AppendFindings(std::vector<Finding>& findings, std::vector<Finding> more) {
  std::ranges::move(more, std::back_inserter(findings));
}

// Ranks that were stopped after a crash, or that took part in a divergence, look absent too.
bool IsIndependent(const Job& job, const Candidate& absence,
                   const std::vector<Candidate>& earlier) {
  const auto explains = [&](const Candidate& cause, int rank) {
    if (cause.kind == Kind::kInit ||
        (cause.kind == Kind::kCrashed && job.ProcessOfRank(rank)->ended()))
      return true;
    return cause.first_divergence &&
           std::ranges::any_of(cause.first_divergence->sides, [&](const Side& side) {
             return std::ranges::binary_search(side.ranks, rank);
           });
  };
  return std::ranges::none_of(earlier, [&](const Candidate& cause) {
    return std::ranges::any_of(absence.culprits, [&](int rank) { return explains(cause, rank); });
  });
}

// Everything that went wrong, the earliest first.
std::vector<Candidate> FindCauses(const ReplayedJob& replayed, const Alignment& alignment,
                                  const Absences& absences, std::vector<Finding>& warnings) {
  const Context& context = replayed.context;
  // The waits and the deaths that follow from it would look like faults of their own.
  if (std::optional<Candidate> stale_id = FindStaleId(context)) return {*std::move(stale_id)};
  const std::optional<Candidate> stall = FindStall(replayed);
  const std::optional<Candidate> crash = FindCrash(replayed, warnings);
  std::optional<Candidate> deadlock = FindDeadlock(replayed, stall.has_value());
  std::optional<Candidate> absence = absences.cause;
  if (!deadlock && !crash && absence && absence->confidence != Confidence::kCertain) {
    deadlock = FindHiddenDeadlock(replayed, absence->culprits);
    if (deadlock) absence.reset();
  }
  const Hang hang = deadlock                       ? Hang::kDeadlock
                    : (absence || stall) && !crash ? Hang::kOther
                                                   : Hang::kNone;
  std::vector<Candidate> causes =
      BlameDivergences(context, replayed.pairings, alignment.mismatches, hang, warnings);
  const auto add = [&](const std::optional<Candidate>& cause) {
    if (cause) causes.push_back(*cause);
  };
  if (causes.empty()) add(FindCreationConflict(context));
  // A rank that fails because NCCL told it to is a witness, not a culprit.
  const std::optional<Candidate> nccl_error = FindFatalNcclError(context);
  const bool reported_error =
      crash && nccl_error &&
      std::ranges::any_of(context.job.ProcessOfRank(crash->culprits.front())->errors,
                          IsFromEnvironment);
  if (!reported_error) add(crash);
  add(deadlock);
  if (absence && !reported_error && IsIndependent(context.job, *absence, causes)) add(absence);
  // These explain less, so they stand only where nothing above does.
  if (causes.empty()) add(FindUnfinishedCreation(context));
  for (const auto* fallback : {&nccl_error, &stall, &absences.behind_unseen}) {
    if (causes.empty()) add(*fallback);
  }
  if (causes.empty()) add(FindCommonFailure(replayed));
  if (!deadlock) AppendFindings(warnings, FindOrderHazards(replayed));
  return causes;
}

std::vector<Wait> WaitsBehindMismatches(const ReplayedJob& replayed) {
  std::vector<int> rank_indices;
  for (int rank_index = 0; rank_index < std::ssize(replayed.graph.stops); ++rank_index) {
    if (replayed.graph.stops[rank_index].state == StopPoint::kMismatched)
      rank_indices.push_back(rank_index);
  }
  return replayed.WaitsLeadingTo(rank_indices);
}

std::vector<std::string> HostsOf(const Job& job, const std::vector<int>& ranks) {
  std::set<std::string> hosts;
  for (const int rank : ranks) {
    const Process* process = job.ProcessOfRank(rank);
    if (process != nullptr && !process->host.empty()) hosts.insert(process->host);
  }
  return {hosts.begin(), hosts.end()};
}

}  // namespace

Diagnosis Diagnose(const Job& job, const DiagnosisOptions& options) {
  const Context context(job, options);
  Pairings pairings = PairCalls(context);
  const Alignment alignment = Align(context, pairings);
  std::map<int, uint64_t> mismatched;
  for (const Mismatch& mismatch : alignment.mismatches)
    mismatched[mismatch.pairing] = mismatch.index;
  const WaitGraph graph = Replay(context, pairings, mismatched);
  const ReplayedJob replayed{context, pairings, graph};

  std::vector<Finding> warnings = alignment.warnings;
  const Absences absences = FindAbsences(replayed, warnings);
  std::vector<Candidate> causes = FindCauses(replayed, alignment, absences, warnings);
  causes.resize(std::min(causes.size(), kMostCauses));

  Diagnosis diagnosis{.verdict = causes.empty() ? DescribeCalm(context, absences, warnings)
                                                : causes.front()};
  Verdict& verdict = diagnosis.verdict;
  if (verdict.kind == Kind::kMismatch) verdict.waits = WaitsBehindMismatches(replayed);
  if (causes.empty() && IsFault(verdict.kind)) causes.push_back(verdict);
  for (const Candidate& cause : causes)
    diagnosis.findings.push_back({cause.code, Severity::kError, cause.summary, cause.culprits});
  AppendFindings(warnings, FindConfigurationDifferences(job));
  AppendFindings(warnings, ListNcclErrors(job));
  if (!IsFault(verdict.kind)) AppendFindings(warnings, FindStragglers(job));
  for (const Finding& warning : warnings) {
    if (warning.code == verdict.code && diagnosis.findings.front().ranks.empty())
      diagnosis.findings.front().ranks = warning.ranks;
  }
  std::erase_if(warnings, [&](const Finding& warning) { return warning.code == verdict.code; });
  AppendFindings(diagnosis.findings, std::move(warnings));

  diagnosis.gaps = ListGaps(job);
  diagnosis.drawing_offsets = AlignClocks(job);
  diagnosis.timeline = DrawTimeline(job, verdict, diagnosis.drawing_offsets);
  AddReportedCauses(job, diagnosis);
  diagnosis.suspect_hosts = HostsOf(job, verdict.culprits);
  return diagnosis;
}

}  // namespace ncclspy
