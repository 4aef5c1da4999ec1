#include "collector/sources/log/last_run.h"

#include <algorithm>
#include <map>
#include <ranges>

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
  if (event.code == Code::kWatchdogTimeout) return true;
  const bool went_on = around.raised != Raised::kUncaught &&
                       (around.raised == Raised::kIgnored || around.connected_later ||
                        around.steps_at_end >= around.steps_at_last + StepsThatOutlive(event));
  return (IsError(event) || IsTimeout(event)) && !went_on;
}

// Whether what follows a failure has no error of its own, and shows either no progress or only
// ranks that come after the earlier part's.
bool MayBeAnotherNode(const Evidence& later, const Evidence& earlier) {
  if (std::ranges::any_of(later.events,
                          [](const Event& event) { return IsError(event) && IsOwnFailure(event); }))
    return false;
  if (!later.processes.empty() && !earlier.processes.empty() &&
      later.processes.front().launch.torch.rank > earlier.processes.back().launch.torch.rank)
    return true;
  return std::ranges::none_of(later.events, [](const Event& event) {
    const bool may_be_a_victim = IsTimeout(event) && event.ranks.empty();
    return event.role == Role::kProgress || (IsOwnFailure(event) && !may_be_a_victim);
  });
}

}  // namespace

Evidence EvidenceOfLastRun(LoggedAttempts& attempts, bool lacks_input,
                           std::vector<std::string>& gaps) {
  const int newest = attempts.rbegin()->first;
  Evidence evidence = EvidenceOf(attempts.rbegin()->second, lacks_input);
  if (attempts.size() == 1) return evidence;

  int chosen = newest;
  std::map<std::string, Sequel> sequels;  // By file: the clearest break between then and the end.
  std::string earlier_failure;
  for (auto& [number, attempt] : attempts | std::views::reverse | std::views::drop(1)) {
    for (const LogExtent& file : attempt.files | std::views::values)
      sequels[file.name] = std::max(sequels[file.name], file.sequel);
    Evidence other = EvidenceOf(attempt, lacks_input);
    const auto failure = std::ranges::find_if(other.events, IsOwnFailure);
    if (failure == other.events.end()) continue;
    const Sequel sequel = sequels[failure->file];
    const bool has_failed = std::ranges::any_of(evidence.events, IsOwnFailure);
    if (sequel == Sequel::kRestart
            ? !has_failed
            : sequel == Sequel::kPerhapsNewLaunch && MayBeAnotherNode(evidence, other)) {
      evidence = std::move(other);
      chosen = number;
    } else if (!has_failed && earlier_failure.empty()) {
      earlier_failure = absl::StrCat(" Run ", number + 1, " failed: ", Describe(*failure), ".");
    }
  }
  gaps.push_back(absl::StrCat(
      "The ranks were started ", newest + 1, " times. This covers only run ", chosen + 1,
      chosen == newest ? "." : ", the last that shows a failure.", earlier_failure));
  return evidence;
}

}  // namespace ncclspy
