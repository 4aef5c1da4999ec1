#include "collector/analysis/join/weigh_events.h"

#include <algorithm>

#include "collector/analysis/join/event_order.h"
#include "collector/analysis/join/launcher_exits.h"
#include "collector/analysis/join/logged_run.h"
#include "collector/analysis/join/nameless_errors.h"
#include "collector/analysis/join/survived_errors.h"

namespace ncclspy {
namespace {

// Finds the timeout or the kill after which anything may go wrong, and each rank's own first.
void FindBreakdown(LoggedRun& run) {
  for (const Event* message : run.messages) {
    if (message->role == Role::kConsequence && IsOwnTrouble(*message)) {
      for (const int rank : message->ranks) run.gave_up.try_emplace(rank, message);
    }
    const bool timeout = IsTimeout(*message);
    const bool kill = IsKill(*message);
    run.has_trapped |= message->code == Code::kDeepEpTimeout;
    run.timed_out |= timeout;
    if (kill && run.killed == nullptr) run.killed = message;
    if ((timeout || kill) && (run.breakdown == nullptr || ComesAfter(*run.breakdown, *message)))
      run.breakdown = message;
  }
}

// One error without a rank, and then all ranks but one time out: it was that rank's.
void AttributeToSilentRank(const LoggedRun& run, std::span<const Process> processes) {
  if (std::ranges::count_if(processes, &Process::silent) != 1) return;
  const Process& silent = *std::ranges::find_if(processes, &Process::silent);
  if (silent.has(Facet::kLatestCalls)) return;
  for (Event* message : run.messages) {
    if (EndedANamelessProcess(*message) && !run.AfterBreakdown(*message))
      message->ranks = {silent.launch.torch.rank};
  }
}

bool OnlyFollows(const LoggedRun& run, const Event& message) {
  // The kernel's kill is reported only when the step ends, and an exception that led to another
  // only with that one.
  if (!IsError(message) || message.code == Code::kOomKill ||
      (message.circumstances->led_to_another && message.role == Role::kException))
    return false;
  // DeepEP's kernels trap when they time out, and what they print may come out later.
  if (run.has_trapped && message.text.find("launch failure") != std::string::npos) return true;
  const auto own = message.ranks.empty() ? run.gave_up.end() : run.gave_up.find(message.ranks[0]);
  const bool follows_own = own != run.gave_up.end() && ComesAfter(message, *own->second) &&
                           message.code != Code::kStoreErr &&
                           (message.role == Role::kException || run.AfterBreakdown(message));
  // A named rank's own failure stays a cause when only the order of lines speaks against it.
  const bool stands_alone =
      !message.ranks.empty() && !message.circumstances->is_timed && message.role <= Role::kDeath;
  return follows_own || (run.AfterBreakdown(message) && !stands_alone) ||
         (run.killed != nullptr && ComesAfter(message, *run.killed));
}

bool IsFatalException(const LoggedRun& run, const Event& message) {
  if (message.role != Role::kException || !IsError(message) ||
      message.circumstances->led_to_another)
    return false;
  // A rank that later timed out, or may have, carried on.
  const bool may_have_waited =
      message.ranks.empty() ? run.timed_out : run.gave_up.contains(message.ranks[0]);
  return message.circumstances->raised == Raised::kUncaught || !may_have_waited;
}

}  // namespace

std::vector<Event> WeighEvents(std::vector<Event> events, std::span<const Process> processes) {
  OrderEvents(events, processes);
  LoggedRun run;
  for (Event& event : events) {
    if (event.circumstances) (event.exit_status != 0 ? run.exits : run.messages).push_back(&event);
  }
  const std::vector<Event*> clean_up = FindCleanUp(run);
  FindBreakdown(run);
  AttributeToExits(run);
  DismissSurvived(run);
  AttributeToSilentRank(run, processes);
  for (Event* message : run.messages) {
    if (OnlyFollows(run, *message)) message->role = Role::kConsequence;
    if (IsFatalException(run, *message)) message->role = Role::kDeath;
  }
  WeighExits(run);
  for (Event* message : clean_up) Dismiss(*message);
  std::erase_if(events, [](const Event& event) {
    return event.exit_status != 0 && event.code == Code::kNone;
  });
  return events;
}

}  // namespace ncclspy
