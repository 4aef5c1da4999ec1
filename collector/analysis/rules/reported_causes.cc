#include "collector/analysis/rules/reported_causes.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "collector/analysis/rules/reported_verdict.h"
#include "collector/model/catalogue.h"
#include "collector/model/wording.h"

namespace ncclspy {
namespace {

bool NamesACulprit(const Event& event, const Verdict& verdict) {
  return std::any_of(event.ranks.begin(), event.ranks.end(), [&](int rank) {
    return std::binary_search(verdict.culprits.begin(), verdict.culprits.end(), rank);
  });
}

void ReplaceVerdict(const Job& job, Verdict verdict, Diagnosis& diagnosis) {
  std::vector<Finding>& findings = diagnosis.findings;
  if (!findings.empty() && findings[0].code == diagnosis.verdict.code)
    findings.erase(findings.begin());
  if (!verdict.culprits.empty())
    std::erase_if(findings, [](const Finding& finding) { return finding.code == "JOB_KILLED"; });
  if (verdict.first_divergence) {
    if (diagnosis.timeline && diagnosis.timeline->columns.size() == 2 &&
        diagnosis.timeline->columns[1] == verdict.culprits) {
      std::swap(diagnosis.timeline->columns[0], diagnosis.timeline->columns[1]);
      for (Timeline::Row& row : diagnosis.timeline->rows) std::swap(row.cells[0], row.cells[1]);
    }
  } else if (!verdict.culprits.empty() && verdict.culprits == diagnosis.verdict.culprits) {
    verdict.first_divergence = std::move(diagnosis.verdict.first_divergence);
    verdict.waits = std::move(diagnosis.verdict.waits);
  } else {
    diagnosis.timeline.reset();
  }
  const auto has_its_code = [&](const Event& event) {
    return event.code == verdict.code && event.role != Role::kNote;
  };
  if (!verdict.code.empty() && std::none_of(job.events.begin(), job.events.end(), has_its_code)) {
    findings.insert(findings.begin(),
                    {verdict.code, Severity::kError, verdict.summary, verdict.culprits});
  }
  diagnosis.verdict = std::move(verdict);
}

// The culprits' own error where they have one, else the earliest.
const Event* EventToQuote(const Job& job, const Verdict& verdict) {
  const Event* cause = FirstReportedCause(job);
  if (cause != nullptr && (cause->code == verdict.code || NamesACulprit(*cause, verdict))) {
    return cause;
  }
  const Event* survived = nullptr;
  for (const Event& event : job.events) {
    if (event.role != Role::kException && event.role != Role::kDeath) continue;
    if (!NamesACulprit(event, verdict)) continue;
    if (event.severity == Severity::kError) return &event;
    survived = &event;
  }
  const Event* exception = FirstCaughtException(job);
  if (exception != nullptr && (cause == nullptr || exception < cause)) return exception;
  return cause != nullptr ? cause : survived;
}

void QuoteEvents(const Job& job, Verdict& verdict) {
  const Event* quoted = EventToQuote(job, verdict);
  if (quoted != nullptr) {
    verdict.reasons.push_back(absl::StrCat(
        quoted->severity == Severity::kError ? "The first error in the log: " : "Earlier, ",
        DescribeEvent(*quoted), "."));
  }
  bool launcher_explained = false;
  for (const Event& event : job.events) {
    const bool host_kill =
        (event.code == "OOM_KILL" && event.role == Role::kDeath) || event.code == "CGROUP_OOM_KILL";
    if (host_kill && &event != quoted && verdict.kind == Kind::kCrashed) {
      verdict.reasons.push_back(Capitalised(DescribeEvent(event)) + ".");
    }
    if (event.code == "LAUNCHER_REPORT" && !event.ranks.empty() && !verdict.culprits.empty() &&
        !NamesACulprit(event, verdict) && !std::exchange(launcher_explained, true)) {
      verdict.reasons.push_back(absl::StrCat("The launcher names rank ", event.ranks[0],
                                             ", which was only the first to give up."));
    }
  }
}

Finding FindingOfEvent(const Event& event, const Verdict& verdict) {
  Finding finding{event.code, event.severity, event.text, event.ranks, event.file, event.line};
  std::sort(finding.ranks.begin(), finding.ranks.end());
  if (event.repeats > 1)
    absl::StrAppend(&finding.message, " (", Counted(event.repeats, "line"), ")");
  const CatalogueEntry* entry = FindInCatalogue(event.code);
  const bool background = event.role == Role::kConsequence || event.role == Role::kException ||
                          !IsFault(verdict.kind) ||
                          (entry != nullptr && entry->weight == Weight::kVague);
  if (event.code == verdict.code && event.role != Role::kNote) {
    if (event.severity != Severity::kInfo || event.role == Role::kConsequence) {
      finding.severity = Severity::kError;
    }
  } else if (background && finding.severity == Severity::kError) {
    finding.severity = Severity::kWarning;
  }
  return finding;
}

void EndWithRecordingAdvice(Verdict& verdict) {
  std::string& step = verdict.next_step;
  const CatalogueEntry* entry = FindInCatalogue(verdict.code);
  if (step.empty() && entry != nullptr) step = entry->fix;
  if (step.find("ncclspy run") != std::string::npos) step.clear();
  absl::StrAppend(&step, step.empty() ? "" : " ", "To record the next run: ncclspy run -- COMMAND");
}

}  // namespace

void AddReportedCauses(const Job& job, Diagnosis& diagnosis) {
  if (std::optional<Verdict> reported = ReportedVerdict(job, diagnosis.verdict)) {
    ReplaceVerdict(job, std::move(*reported), diagnosis);
  }
  Verdict& verdict = diagnosis.verdict;
  if (IsFault(verdict.kind)) QuoteEvents(job, verdict);

  std::vector<Finding>& findings = diagnosis.findings;
  for (const Event& event : job.events) {
    if (event.role == Role::kProgress || event.code == "NO_EVIDENCE") continue;
    // A waiting rank's word on who is absent counts only where the verdict bears it out.
    if (event.code == "RANK_MISSING" && !NamesACulprit(event, verdict)) continue;
    findings.push_back(FindingOfEvent(event, verdict));
  }
  std::stable_sort(findings.begin(), findings.end(), [&](const Finding& a, const Finding& b) {
    const auto order = [&](const Finding& finding) {
      return std::pair(finding.severity, finding.code != verdict.code);
    };
    return order(a) < order(b);
  });

  const auto is_segment = [](const Process& process) { return process.source == Source::kSegment; };
  if (std::none_of(job.processes.begin(), job.processes.end(), is_segment)) {
    EndWithRecordingAdvice(verdict);
  }
}

}  // namespace ncclspy
