#include "collector/analysis/explain/findings.h"

#include <algorithm>
#include <set>

#include "absl/strings/str_cat.h"
#include "collector/analysis/explain/device_reports.h"
#include "collector/analysis/explain/quotes.h"
#include "collector/model/catalogue.h"
#include "collector/model/wording.h"

namespace ncclspy {
namespace {

Finding FindingOfEvent(const Job& job, const Event& event, const Verdict& verdict) {
  Finding finding{event.code, event.severity, event.text, Ascending(event.ranks),
                  event.file, event.line};
  if (IsDeviceReport(event)) {
    finding.message = Capitalised(DescribeDeviceReport(job, event));
    finding.ranks = RanksOnGpu(job, event);
  }
  if (event.repeats > 1)
    absl::StrAppend(&finding.message, " (", Counted(event.repeats, "line"), ")");
  const bool is_background = event.role == Role::kConsequence || event.role == Role::kException ||
                             !IsFault(verdict.kind) || EntryOf(event.code).weight == Weight::kVague;
  if (event.code == verdict.code && event.role != Role::kNote) {
    if (event.severity != Severity::kInfo || event.role == Role::kConsequence)
      finding.severity = Severity::kError;
  } else if (is_background && finding.severity == Severity::kError) {
    finding.severity = Severity::kWarning;
  }
  return finding;
}

}  // namespace

std::vector<Finding> ListFindings(const Job& job, const std::vector<Candidate>& chosen,
                                  std::vector<Finding> warnings) {
  const Verdict& verdict = chosen.front().verdict;
  std::vector<Finding> findings;
  for (const Candidate& candidate : chosen) {
    const Verdict& fault = candidate.verdict;
    if (fault.code != Code::kNone && !candidate.is_logged)
      findings.push_back({fault.code, Severity::kError, fault.summary, fault.culprits});
  }
  for (Finding& warning : warnings) {
    // A warning about other ranks than the culprits is news, also under the verdict's code.
    if (warning.code != verdict.code ||
        (!verdict.culprits.empty() && warning.ranks != verdict.culprits)) {
      findings.push_back(std::move(warning));
    } else if (!chosen.front().is_logged && findings.front().ranks.empty()) {
      findings.front().ranks = warning.ranks;
    }
  }
  for (const Event& event : job.events) {
    // A waiting rank's word on who is absent counts only where the verdict bears it out.
    if (event.role != Role::kProgress && event.code != Code::kNoEvidence &&
        (event.code != Code::kRankMissing || NamesACulprit(event, verdict)))
      findings.push_back(FindingOfEvent(job, event, verdict));
  }
  std::ranges::stable_sort(findings, {}, [&](const Finding& finding) {
    return std::pair(finding.severity, finding.code != verdict.code);
  });
  return findings;
}

std::vector<std::string> HostsOf(const Job& job, const std::vector<int>& ranks) {
  std::set<std::string> hosts;
  for (const int rank : ranks) {
    const Process* process = job.ProcessOfRank(rank);
    if (process != nullptr && !process->host.empty()) hosts.insert(process->host);
  }
  return {hosts.begin(), hosts.end()};
}

}  // namespace ncclspy
