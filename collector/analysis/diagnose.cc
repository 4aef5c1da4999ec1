#include "collector/analysis/diagnose.h"

#include <algorithm>
#include <iterator>
#include <set>

#include "collector/analysis/absences.h"
#include "collector/analysis/calm.h"
#include "collector/analysis/configuration.h"
#include "collector/analysis/creation.h"
#include "collector/analysis/deadlocks.h"
#include "collector/analysis/deaths.h"
#include "collector/analysis/divergences.h"
#include "collector/analysis/gaps.h"
#include "collector/analysis/nccl_errors.h"
#include "collector/analysis/reported_causes.h"
#include "collector/analysis/stale_ids.h"
#include "collector/analysis/stalls.h"
#include "collector/analysis/timeline.h"
#include "collector/analysis/timing.h"

namespace ncclspy {
namespace {

constexpr size_t kMostCauses = 16;

void AppendFindings(std::vector<Finding>& findings, std::vector<Finding> more) {
  std::ranges::move(more, std::back_inserter(findings));
}

// Ranks that were stopped after a crash, or that took part in a divergence, look absent too.
bool IsIndependent(const Job& job, const Cause& absence, const std::vector<Cause>& earlier) {
  const auto explains = [&](const Cause& cause, int rank) {
    if (cause.kind == Kind::kInit ||
        (cause.kind == Kind::kCrashed && job.ProcessOfRank(rank)->ended()))
      return true;
    return cause.first_divergence &&
           std::ranges::any_of(cause.first_divergence->sides, [&](const Side& side) {
             return std::ranges::binary_search(side.ranks, rank);
           });
  };
  return std::ranges::none_of(earlier, [&](const Cause& cause) {
    return std::ranges::any_of(absence.culprits, [&](int rank) { return explains(cause, rank); });
  });
}

// Everything that went wrong, the earliest first.
std::vector<Cause> FindCauses(const Situation& situation, const Alignment& alignment,
                              const Absences& absences, std::vector<Finding>& warnings) {
  const Context& context = situation.context;
  // The waits and the deaths that follow from it would look like faults of their own.
  if (std::optional<Cause> stale_id = FindStaleId(context)) return {*std::move(stale_id)};
  const std::optional<Cause> stall = FindStall(situation);
  const std::optional<Cause> crash = FindCrash(situation, warnings);
  std::optional<Cause> deadlock = FindDeadlock(situation, stall.has_value());
  std::optional<Cause> absence = absences.cause;
  if (!deadlock && !crash && absence && absence->confidence != Confidence::kCertain) {
    deadlock = FindHiddenDeadlock(situation, absence->culprits);
    if (deadlock) absence.reset();
  }
  const Hang hang = deadlock                       ? Hang::kDeadlock
                    : (absence || stall) && !crash ? Hang::kOther
                                                   : Hang::kNone;
  std::vector<Cause> causes =
      BlameDivergences(context, situation.tracks, alignment.mismatches, hang, warnings);
  const auto add = [&](const std::optional<Cause>& cause) {
    if (cause) causes.push_back(*cause);
  };
  if (causes.empty()) add(FindCreationConflict(context));
  // A rank that fails because NCCL told it to is a witness, not a culprit.
  const std::optional<Cause> nccl_error = FindFatalNcclError(context);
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
  if (causes.empty()) add(FindCommonFailure(situation));
  if (!deadlock) AppendFindings(warnings, FindOrderHazards(situation));
  return causes;
}

std::vector<Wait> WaitsBehindMismatches(const Situation& situation) {
  std::vector<int> nodes;
  for (int node = 0; node < std::ssize(situation.standstill.places); ++node) {
    if (situation.standstill.places[node].state == Place::kMismatched) nodes.push_back(node);
  }
  return situation.WaitsLeadingTo(nodes);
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
  Tracks tracks = LayTracks(context);
  const Alignment alignment = Align(context, tracks);
  std::map<int, uint64_t> mismatched;
  for (const Mismatch& mismatch : alignment.mismatches) mismatched[mismatch.track] = mismatch.index;
  const Standstill standstill = Replay(context, tracks, mismatched);
  const Situation situation{context, tracks, standstill};

  std::vector<Finding> warnings = alignment.warnings;
  const Absences absences = FindAbsences(situation, warnings);
  std::vector<Cause> causes = FindCauses(situation, alignment, absences, warnings);
  causes.resize(std::min(causes.size(), kMostCauses));

  Diagnosis diagnosis{.verdict = causes.empty() ? DescribeCalm(context, absences, warnings)
                                                : causes.front()};
  Verdict& verdict = diagnosis.verdict;
  if (verdict.kind == Kind::kMismatch) verdict.waits = WaitsBehindMismatches(situation);
  if (causes.empty() && IsFault(verdict.kind)) causes.push_back(verdict);
  for (const Cause& cause : causes)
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
