#include "collector/analysis/join/logged_run.h"

#include "collector/analysis/join/event_order.h"

namespace ncclspy {

bool IsTrouble(const Event& event) { return IsError(event) || event.role == Role::kConsequence; }

bool IsOwnTrouble(const Event& event) {
  return IsTrouble(event) && event.code != Code::kRankMissing && event.code != Code::kJobKilled &&
         event.code != Code::kLauncherReport && event.code != Code::kStallWarning &&
         event.code != Code::kRasReport;
}

bool IsKill(const Event& event) {
  return event.code == Code::kJobKilled && event.role != Role::kNote;
}

void Dismiss(Event& message) {
  message.severity = Severity::kInfo;
  message.role = Role::kNote;
}

std::set<int> LoggedRun::RanksInTrouble() const {
  std::set<int> ranks;
  for (const Event* message : messages) {
    if (IsOwnTrouble(*message)) ranks.insert(message->ranks.begin(), message->ranks.end());
  }
  return ranks;
}

bool LoggedRun::AfterBreakdown(const Event& event) const {
  return breakdown != nullptr && ComesAfter(event, *breakdown);
}

}  // namespace ncclspy
