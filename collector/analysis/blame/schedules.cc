#include "collector/analysis/blame/schedules.h"

#include <algorithm>
#include <ranges>
#include <vector>

#include "collector/analysis/blame/habits.h"
#include "collector/model/queries.h"

namespace ncclspy {
namespace {

bool IsCollectiveOn(const Call& call, size_t membership) {
  return call.membership == membership && IsCollective(call.op) && call.index != 0 &&
         WasIssued(call);
}

// How many collectives the process had issued on `clock`, up to and with `call`. Empty if the ring
// no longer reaches back that far.
std::optional<uint64_t> StepAt(const Process& process, const Call* call, size_t clock) {
  const std::reverse_iterator from(process.calls.IteratorTo(*call) + 1);
  const auto is_tick = [&](const Call& other) { return IsCollectiveOn(other, clock); };
  const auto tick = std::find_if(from, process.calls.rend(), is_tick);
  return tick == process.calls.rend() ? std::nullopt : std::optional(tick->index);
}

// Whether the call's line has come round at equal intervals, and one more had just passed.
bool IsDueBy(const Process& process, const Call& call, size_t clock) {
  const std::optional<uint64_t> now = StepAt(process, &call, clock);
  std::vector<const Call*> earlier;  // Latest first.
  for (const Call& other : process.calls.Before(call) | std::views::reverse) {
    if (other.stack == call.stack && IsCollectiveOn(other, call.membership))
      earlier.push_back(&other);
  }
  if (!now || earlier.empty()) return false;
  const std::optional<uint64_t> last = StepAt(process, earlier.front(), clock);
  if (!last || *last == *now) return false;
  const uint64_t interval = *now - *last;
  for (const Call* other : earlier) {
    const std::optional<uint64_t> step = StepAt(process, other, clock);
    if (!step) break;
    if (*step != *last) return *last - *step == interval;
  }
  // The ring holds only one earlier round. An evaluation at steps 200 and 300 still fits an
  // interval of 100 from the start.
  return *last % interval == 0;
}

bool WentPast(const Job& job, const Suspect& runner, const Suspect& caller) {
  const Process& own = job.processes[caller.process];
  const Process& other = job.processes[runner.process];
  if (!IsCollectiveOn(*caller.call, caller.call->membership)) return false;
  bool went_past = false;
  for (size_t clock = 0; clock < own.memberships.size(); ++clock) {
    const auto shared =
        std::ranges::find(other.memberships, own.memberships[clock].id, &Membership::id);
    if (clock == caller.call->membership || shared == other.memberships.end() ||
        !IsDueBy(own, *caller.call, clock))
      continue;
    const size_t runners_clock = shared - other.memberships.begin();
    // The runner's call counts as a step only if its line is the more frequent of the two.
    // Otherwise it may be the call that was due.
    if (runner.call->membership == runners_clock &&
        CallsFromLineOf(other, *runner.call) <= CallsFromLineOf(own, *caller.call))
      continue;
    const auto step = StepAt(other, runner.call, runners_clock);
    went_past |= step > StepAt(own, caller.call, clock);
  }
  return went_past;
}

}  // namespace

std::optional<int> MissedDueCall(const Job& job, const Suspect& a, const Suspect& b) {
  if (a.call == nullptr || b.call == nullptr) return std::nullopt;
  const bool a_did = WentPast(job, a, b);
  if (a_did == WentPast(job, b, a)) return std::nullopt;
  return a_did ? a.rank : b.rank;
}

}  // namespace ncclspy
