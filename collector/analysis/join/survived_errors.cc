#include "collector/analysis/join/survived_errors.h"

#include "collector/analysis/join/event_order.h"
#include "collector/model/catalogue.h"

namespace ncclspy {

void DismissSurvived(const LoggedRun& run) {
  const auto is_uncaught = [](const Event& m) {
    return m.circumstances->raised == Raised::kUncaught;
  };
  const bool failed = !run.exits.empty() || run.breakdown != nullptr || run.AnyMessage(is_uncaught);
  const bool has_stall_warning =
      run.AnyMessage([](const Event& m) { return m.code == Code::kStallWarning; });
  const Event* end = nullptr;
  const Event* guessed_end = nullptr;
  for (const Event* message : run.messages) {
    if (!failed && message->code == Code::kJobFinished)
      (message->circumstances->is_guessed ? guessed_end : end) = message;
  }
  const bool got_past_init = run.timed_out || run.AnyMessage([&](const Event& m) {
    return IsError(m) && (m.role == Role::kDeath || is_uncaught(m)) && m.role <= Role::kDeath &&
           m.code != Code::kJobKilled;
  });
  for (Event* message : run.messages) {
    const Code code = message->code;
    const Circumstances& around = *message->circumstances;
    if (!IsTrouble(*message) || is_uncaught(*message) || run.confirmed.contains(message) ||
        code == Code::kWatchdogTimeout || code == Code::kJobKilled || code == Code::kOomKill ||
        code == Code::kWrongResults || code == Code::kLauncherReport)
      continue;
    const uint64_t steps_needed = failed ? kStepsOfProgress : StepsThatOutlive(*message);
    const auto precedes = [&](const Event* e) { return e != nullptr && !ComesAfter(*message, *e); };
    bool survived = around.raised == Raised::kIgnored || precedes(end) ||
                    around.steps_at_end >= around.steps_at_last + steps_needed;
    if (around.raised == Raised::kNo && EntryOf(code).weight == Weight::kSecondary) {
      survived |= message->role == Role::kInit &&
                  (around.connected_later || got_past_init || precedes(guessed_end));
      // NCCL falls back to another network when its plugin fails.
      survived |= around.connected_later && (code == Code::kEfaInitFail || code == Code::kOfiError);
    }
    // Ranks that timed out in a collective had their port, so another launch lacked it.
    survived |= code == Code::kPortConflict && run.timed_out;
    if (code == Code::kStallWarning || (code == Code::kRankMissing && has_stall_warning))
      survived |= around.connected_later;
    if (!survived) continue;
    message->severity = Severity::kInfo;
    if (message->role != Role::kException || around.raised == Raised::kIgnored)
      message->role = Role::kNote;
  }
}

}  // namespace ncclspy
