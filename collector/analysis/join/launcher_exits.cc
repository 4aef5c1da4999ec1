#include "collector/analysis/join/launcher_exits.h"

#include <algorithm>
#include <array>
#include <csignal>
#include <iterator>
#include <set>

#include "collector/analysis/join/event_order.h"
#include "collector/model/stop_reason.h"

namespace ncclspy {
namespace {

// An error of one process, which the log does not name.
bool IsNameless(const Event& m) {
  return IsError(m) && m.ranks.empty() && !m.circumstances->led_to_another &&
         m.role <= Role::kDeath && m.code != Code::kJobKilled && m.code != Code::kOomKill;
}

// How a process ends after an error of its own.
bool EndedItself(const Event& exit) {
  return exit.exit_status > 0 || exit.exit_status == kAbortedStatus;
}

// By one of the signals with which schedulers stop a job, or as a shell reports that.
bool EndedByStopSignal(const Event& exit) {
  constexpr int kShellsOffset = 128;
  const int signal = exit.exit_status < 0 ? -exit.exit_status : exit.exit_status - kShellsOffset;
  return std::ranges::count(std::array{SIGHUP, SIGINT, SIGUSR1, SIGUSR2, SIGTERM, SIGXCPU},
                            signal) > 0;
}

}  // namespace

std::vector<Event*> FindCleanUp(const LoggedRun& run) {
  if (run.AnyMessage([](const Event& m) {
        return IsKill(m) && StopReasonIn(m.text) != StopReason::kUnstated;
      }))
    return {};
  bool launcher_says_so =
      run.AnyMessage([](const Event& m) { return m.code == Code::kLauncherReport; });
  const auto first_exit = std::ranges::find_if(run.exits, [](const Event* exit) {
    return !exit->circumstances->was_stopped && !EndedByStopSignal(*exit);
  });
  // Paddle's launcher, for one, reports the failure only after it has stopped the rest.
  launcher_says_so |= first_exit != run.exits.end() && (*first_exit)->circumstances->named_first &&
                      run.AnyMessage([](const Event& m) { return IsError(m) && !IsKill(m); });
  std::vector<Event*> clean_up;
  for (Event* message : run.messages) {
    if (!IsKill(*message)) continue;
    if (first_exit != run.exits.end() && FollowsAtOnce(*message, **first_exit)) {
      clean_up.push_back(message);
    } else if (launcher_says_so) {
      Dismiss(*message);
    }
  }
  return clean_up;
}

void AttributeToExits(LoggedRun& run) {
  const std::set<int> in_trouble = run.RanksInTrouble();
  std::vector<Event*> nameless;
  std::ranges::copy_if(run.messages, std::back_inserter(nameless),
                       [](const Event* m) { return IsNameless(*m); });
  for (const Event* exit : run.exits) {
    if (exit->circumstances->was_stopped || exit->exit_status == kKilledStatus ||
        exit->exit_status == kTerminatedStatus || run.AfterBreakdown(*exit) ||
        (!exit->ranks.empty() && in_trouble.contains(exit->ranks[0])))
      continue;
    const Circumstances* last = nullptr;
    for (const Event* message : nameless) {
      const bool fits = EndedItself(*exit) || message->circumstances->raised == Raised::kNo;
      if (fits && InOneFile(*message, *exit) && message->line < exit->line)
        last = &*message->circumstances;
    }
    for (Event* message : nameless) {
      // The rank gets the whole chain of exceptions, back to the last step that was reported.
      if (last == nullptr || !InOneFile(*message, *exit) || message->line > last->last_line ||
          message->circumstances->steps_at_last < last->steps_at_first)
        continue;
      message->role = Role::kDeath;
      run.confirmed.insert(message);
      if (message->circumstances->times_raised > 0 || message->repeats <= 3)
        message->ranks.insert(message->ranks.end(), exit->ranks.begin(), exit->ranks.end());
    }
  }
}

void WeighExits(const LoggedRun& run) {
  const std::set<int> explained = run.RanksInTrouble();
  const bool any_error =
      run.AnyMessage([](const Event& m) { return IsOwnTrouble(m) && m.code != Code::kOomKill; }) ||
      (run.killed != nullptr && !run.exits.empty() &&
       !FollowsAtOnce(*run.killed, *run.exits.front()));
  const auto is_unprovoked = [&](const Event* exit) {
    const Circumstances& around = *exit->circumstances;
    return !around.was_stopped && !run.AfterBreakdown(*exit) &&
           !(run.killed != nullptr && EndedByStopSignal(*exit)) &&
           (exit->exit_status != kTerminatedStatus ||
            (around.named_first && run.killed == nullptr)) &&
           (exit->ranks.empty() || !explained.contains(exit->ranks[0]));
  };
  const bool any_signal = std::ranges::any_of(
      run.exits, [&](const Event* exit) { return !EndedItself(*exit) && is_unprovoked(exit); });
  const Event* first_death = nullptr;
  bool says_more = any_error;
  for (Event* exit : run.exits) {
    const bool names_tasks = exit->circumstances->names_tasks;
    says_more |= exit->circumstances->named_first;
    // Tasks that fail alike are reported node by node, in no telling order.
    const bool fails_alike = first_death != nullptr && names_tasks && exit->exit_status > 0 &&
                             exit->exit_status == first_death->exit_status;
    // An abort is what the watchdog does to a victim, and srun kills the remaining tasks itself.
    if (!fails_alike && (!is_unprovoked(exit) || exit->exit_status == kAbortedStatus ||
                         (EndedItself(*exit) && (any_error || any_signal)) ||
                         (first_death != nullptr &&
                          (names_tasks || exit->exit_status != first_death->exit_status)) ||
                         (names_tasks && exit->ranks.empty() && any_error)))
      continue;
    if (first_death == nullptr) first_death = exit;
    says_more = true;
    exit->code = Code::kRankCrashed;
    exit->role = Role::kDeath;
    exit->severity = Severity::kError;
    exit->circumstances->shape = exit->exit_status;
  }
  for (Event* exit : run.exits) {
    if (says_more && exit->code == Code::kLauncherReport && !exit->circumstances->named_first)
      exit->code = Code::kNone;
  }
}

}  // namespace ncclspy
