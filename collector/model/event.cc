#include "collector/model/event.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "collector/model/catalogue.h"
#include "collector/model/wording.h"

namespace ncclspy {

bool IsError(const Event& event) {
  return event.role >= Role::kException && event.severity == Severity::kError;
}

bool IsTimeout(const Event& event) {
  return event.role == Role::kConsequence &&
         (event.code == Code::kWatchdogTimeout || event.code == Code::kGlooTimeout ||
          event.code == Code::kEngineTimeout || event.code == Code::kXlaTimeout ||
          event.code == Code::kDeepEpTimeout);
}

uint64_t StepsThatOutlive(const Event& event) {
  return IsError(event) && event.code != Code::kPythonException ? kStepsOfProgress : 1;
}

const Event* FirstCaughtException(std::span<const Event> events) {
  const auto found = std::ranges::find_if(events, [](const Event& event) {
    return event.role == Role::kException && event.severity == Severity::kError;
  });
  return found == events.end() ? nullptr : &*found;
}

const Event* FirstReportedCause(std::span<const Event> events) {
  const Event* cause = nullptr;
  for (const Event& event : events) {
    // What a look at the host found has no file, and no place in the order of a log.
    if (event.role < Role::kDeath || event.severity != Severity::kError || event.file.empty() ||
        event.code == Code::kRankMissing)
      continue;
    if (cause == nullptr || EntryOf(event.code).weight < EntryOf(cause->code).weight)
      cause = &event;
  }
  return cause;
}

std::string Describe(const Event& event) {
  const std::string where =
      event.file.empty() ? "" : absl::StrCat(" (", event.file, ":", event.line, ")");
  if (event.exit_status != 0) return event.text + where;
  const std::string who = !event.ranks.empty()  ? FormatRanks(Ascending(event.ranks))
                          : !event.host.empty() ? "host " + event.host
                                                : "the job";
  const Frame* frame = event.traceback ? UserFrame(*event.traceback) : nullptr;
  return absl::StrCat(who, event.traceback ? " raised \"" : " logged \"", event.text, "\"",
                      frame ? " at " + FormatLocation(*frame) : "", where);
}

}  // namespace ncclspy
