#include "collector/analysis/explain/quotes.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "collector/model/catalogue.h"
#include "collector/model/queries.h"
#include "collector/model/wording.h"

namespace ncclspy {
namespace {

// An exception counts as caught unless the log also shows its rank's end. That a rank ended later,
// or that its peers then failed, says less than the exception does.
const Event* FirstError(const Job& job) {
  const Event* cause = FirstReportedCause(job.events);
  const Event* exception = FirstCaughtException(job.events);
  return exception != nullptr && (cause == nullptr || exception < cause) ? exception : cause;
}

// The culprits' own error where they have one, else the earliest.
const Event* EventToQuote(const Job& job, const Verdict& verdict) {
  const Event* cause = FirstReportedCause(job.events);
  if (cause != nullptr && (cause->code == verdict.code || NamesACulprit(*cause, verdict)))
    return cause;
  const Event* survived = nullptr;
  for (const Event& event : job.events) {
    if ((event.role != Role::kException && event.role != Role::kDeath) ||
        !NamesACulprit(event, verdict))
      continue;
    if (event.severity == Severity::kError) return &event;
    survived = &event;
  }
  const Event* first = FirstError(job);
  return first != nullptr ? first : survived;
}

}  // namespace

bool NamesACulprit(const Event& event, const Verdict& verdict) {
  return std::ranges::any_of(
      event.ranks, [&](int rank) { return std::ranges::binary_search(verdict.culprits, rank); });
}

void QuoteLog(const Job& job, Verdict& verdict) {
  if (!IsFault(verdict.kind)) return;
  const Event* quoted = EventToQuote(job, verdict);
  const bool is_quoted_already = quoted != nullptr && verdict.raised &&
                                 NamesACulprit(*quoted, verdict) &&
                                 quoted->text == Describe(verdict.raised->exception);
  if (quoted != nullptr && !is_quoted_already) {
    verdict.reasons.push_back(absl::StrCat(
        quoted->severity == Severity::kError ? "The first error in the log: " : "Earlier, ",
        Describe(*quoted), "."));
  }
  if (const auto unused = std::ranges::find(job.events, Code::kDdpUnusedParameters, &Event::code);
      unused != job.events.end()) {
    verdict.reasons.push_back(absl::StrCat("DDP logged \"", unused->text, "\"."));
  }
  bool launcher_explained = false;
  for (const Event& event : job.events) {
    const bool host_kill = (event.code == Code::kOomKill && event.role == Role::kDeath) ||
                           event.code == Code::kCgroupOomKill;
    if (host_kill && &event != quoted && verdict.kind == Kind::kCrashed)
      verdict.reasons.push_back(Capitalised(Describe(event)) + ".");
    if (event.code == Code::kLauncherReport && !event.ranks.empty() && !verdict.culprits.empty() &&
        !NamesACulprit(event, verdict) && !std::exchange(launcher_explained, true)) {
      verdict.reasons.push_back(absl::StrCat("The launcher names rank ", event.ranks[0],
                                             ", which was only the first to give up."));
    }
  }
}

void AdviseRecording(const Job& job, Verdict& verdict) {
  if (AnyHas(job, Facet::kEveryCall)) return;
  std::string& step = verdict.next_step;
  if (step.empty() && verdict.code != Code::kNoEvidence) step = EntryOf(verdict.code).fix;
  absl::StrAppend(&step, step.empty() ? "" : " ", "To record the next run: ncclspy run -- COMMAND");
}

std::string DescribeFirstError(const Job& job) {
  const Event* error = FirstError(job);
  if (error == nullptr) {
    const auto any = std::ranges::find(job.events, Severity::kError, &Event::severity);
    if (any == job.events.end()) return "";
    error = &*any;
  }
  return absl::StrCat(
      "The first error in the log: ", Describe(*error), ".",
      error->role >= Role::kInit ? " " + std::string(EntryOf(error->code).fix) : "");
}

}  // namespace ncclspy
