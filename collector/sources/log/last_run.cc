#include "collector/sources/log/last_run.h"

#include <algorithm>
#include <ranges>
#include <set>

#include "absl/strings/str_cat.h"

namespace ncclspy {
namespace {

// Whether it is more than a stray message of a rank that outlived the attempt before.
bool IsOwnFailure(const Event& event) {
  const Circumstances around = event.circumstances.value_or(Circumstances());
  if (event.exit_status != 0) {
    return !around.was_stopped && event.exit_status != kTerminatedStatus &&
           event.exit_status != kAbortedStatus && (around.named_first || event.exit_status < 0);
  }
  const bool went_on = around.raised != Raised::kUncaught &&
                       (around.raised == Raised::kIgnored || around.connected_later ||
                        around.steps_at_end > around.steps_at_last);
  return event.code == Code::kWatchdogTimeout ||
         (event.role >= Role::kException && event.severity == Severity::kError && !went_on);
}

}  // namespace

Evidence EvidenceOfLastRun(LoggedAttempts& attempts, bool lacks_input,
                           std::vector<std::string>& gaps) {
  const int newest = attempts.rbegin()->first;
  Evidence evidence = EvidenceOf(attempts.rbegin()->second, lacks_input);
  if (attempts.size() == 1) return evidence;

  int chosen = newest;
  std::set<std::string> relaunched_files;
  std::string earlier_failure;
  for (auto& [number, attempt] : attempts | std::views::reverse | std::views::drop(1)) {
    if (std::ranges::any_of(evidence.events, IsOwnFailure)) break;
    for (const LogExtent& file : attempt.files | std::views::values) {
      if (file.relaunched) relaunched_files.insert(file.name);
    }
    Evidence other = EvidenceOf(attempt, lacks_input);
    const auto failure = std::ranges::find_if(other.events, IsOwnFailure);
    if (failure == other.events.end()) continue;
    if (!relaunched_files.contains(failure->file)) {
      evidence = std::move(other);
      chosen = number;
    } else if (earlier_failure.empty()) {
      earlier_failure = absl::StrCat(" Run ", number + 1, " failed: ", Describe(*failure), ".");
    }
  }
  gaps.push_back(absl::StrCat(
      "The ranks were started ", newest + 1, " times. This covers only run ", chosen + 1,
      chosen == newest ? "." : ", the last that shows a failure.", earlier_failure));
  return evidence;
}

}  // namespace ncclspy
