#include "collector/analysis/wait_graph/unfinished.h"

#include <algorithm>
#include <set>

#include "collector/analysis/wait_graph/cycles.h"

namespace ncclspy {
namespace {

// The rank's last call, on one communicator if `communicator` is not negative.
const ReplayStep* LastStep(const ReplayedJob& replayed, int rank_index, int communicator) {
  const std::vector<ReplayStep>& steps = replayed.pairings.steps[rank_index];
  const auto last = std::find_if(steps.rbegin(), steps.rend(), [&](const ReplayStep& step) {
    return communicator < 0 ||
           replayed.pairings.pairings[step.pairing].communicator == communicator;
  });
  return last == steps.rend() ? nullptr : &*last;
}

std::optional<UnfinishedCall> UnfinishedAt(const ReplayedJob& replayed, int rank_index) {
  const Context& context = replayed.context;
  const int p = replayed.ProcessAt(rank_index);
  const StopPoint& stop = replayed.graph.stops[rank_index];
  if (p < 0 || stop.state == StopPoint::kWaiting || stop.state == StopPoint::kMismatched ||
      !context.HasStopped(p))
    return std::nullopt;
  const Activity& activity = context.activities[p];
  if (context.FinishedNormally(p) || context.recovery.is_left_behind[p]) return std::nullopt;

  if (stop.state != StopPoint::kFree) {
    const Pairing& pairing = replayed.pairings.pairings[stop.step.pairing];
    if (pairing.kind >= SequenceKey::kCreation ||
        !context.HasStopped(context.last_to_call[pairing.communicator]))
      return std::nullopt;
    const Call call = stop.step.call != nullptr ? *stop.step.call : Call{};
    return UnfinishedCall{
        rank_index, stop.step, replayed.TimeIn(rank_index, stop.step),
        activity.is_final ? "PyTorch reports it as unfinished"
        : context.job.communicators[pairing.communicator].backend == Backend::kGloo
            ? "Gloo has not finished it"
        : call.outcome != Outcome::kReturned ? "The call has not returned"
        : call.progress == Progress::kQueued ? "No GPU stream has reached it"
                                             : "The GPU has not finished it"};
  }
  // The watchdog looks only now and then, so it sees a little less than the whole wait.
  if (const Nanos time = replayed.TimeUnfinished(p);
      time >= kShortestHang &&
      context.OutlastsPatience(p, time + kOnePollRound, context.IsOver(p))) {
    const int communicator = context.job.seats[p][activity.unfinished_membership].communicator;
    const ReplayStep* step = LastStep(replayed, rank_index, communicator);
    if (step != nullptr && context.HasStopped(context.last_to_call[communicator])) {
      return UnfinishedCall{rank_index, *step, time,
                            "PyTorch's watchdog keeps finding it unfinished"};
    }
  }
  const ReplayStep* step = LastStep(replayed, rank_index, -1);
  if (step == nullptr) return std::nullopt;
  const int last = context.last_to_call[replayed.pairings.pairings[step->pairing].communicator];
  if (context.WaitsForOwnCalls(p) &&
      (context.HasStopped(last) || (activity.in_kernel && context.FinishedNormally(last)))) {
    return UnfinishedCall{rank_index, *step, activity.quiet(),
                          activity.in_kernel ? "NCCL's kernel is running and takes no steps"
                                             : "The host is waiting in a CUDA synchronisation"};
  }
  return std::nullopt;
}

bool AllStopped(const ReplayedJob& replayed, const WaitComponent& component) {
  return std::ranges::all_of(WaitersIn(component), [&](const BlockedCall::Waiter& member) {
    return replayed.context.HasStopped(replayed.ProcessAt(member.rank_index));
  });
}

// The cycles that are no habit of the job's: none through the same pairings came before them.
std::vector<const WaitComponent*> OneOffCycles(const WaitGraph& graph) {
  std::set<int> unmatched;
  for (const BlockedCall& blocked : graph.blocked_calls) unmatched.insert(blocked.pairing);
  std::set<std::set<int>> seen;
  std::vector<const WaitComponent*> cycles;
  for (const WaitGraph::Hazard& hazard : graph.hazards) {
    std::set<int> pairings;
    for (const BlockedCall& blocked : hazard.component) pairings.insert(blocked.pairing);
    // After rank 1 skips a call, its cycle comes up at each later step, and a call stays unmatched.
    const bool leaves_a_call =
        std::ranges::any_of(pairings, [&](int pairing) { return unmatched.contains(pairing); });
    if (seen.insert(std::move(pairings)).second && (!hazard.recurs || leaves_a_call))
      cycles.push_back(&hazard.component);
  }
  return cycles;
}

// Calls from different threads are recorded in an order that means nothing.
bool HasOneThread(const ReplayedJob& replayed, const BlockedCall::Waiter& member) {
  return std::ranges::all_of(
      replayed.pairings.steps[member.rank_index], [&](const ReplayStep& step) {
        return step.call == nullptr || step.call->thread == member.step.call->thread;
      });
}

}  // namespace

std::vector<UnfinishedCall> FindUnfinishedCalls(const ReplayedJob& replayed) {
  const Job& job = replayed.job();
  for (int p = 0; p < std::ssize(job.processes); ++p) {
    const bool left_early =
        EndedCleanly(job.processes[p]) || (job.processes[p].ended() && !replayed.context.all_ended);
    if (!left_early && replayed.context.IsDraining(p)) return {};
  }
  std::vector<UnfinishedCall> calls;
  for (int rank_index = 0; rank_index < std::ssize(job.ranks); ++rank_index) {
    if (auto found = UnfinishedAt(replayed, rank_index)) calls.push_back(*found);
  }
  return calls;
}

StoppedCycles FindStoppedCycles(const ReplayedJob& replayed, bool has_unfinished_calls) {
  StoppedCycles cycles;
  for (const WaitComponent& component : replayed.graph.deadlocks) {
    if (AllStopped(replayed, component)) cycles.known.push_back(&component);
  }
  const auto is_recent = [&](const BlockedCall::Waiter& member) {
    const Call* call = member.step.call;
    return call != nullptr && call->progress == Progress::kUnknown &&
           replayed.ActivityOf(member.rank_index).last_call - call->entered < kOneBurst;
  };
  const auto is_there = [&](const BlockedCall::Waiter& member) {
    const StopPoint& stop = replayed.graph.stops[member.rank_index];
    return (stop.state == StopPoint::kHeld && stop.step.call == member.step.call) ||
           (is_recent(member) &&
            (replayed.ActivityOf(member.rank_index).unfinished >= kShortestHang ||
             replayed.context.WaitsForOwnCalls(replayed.ProcessAt(member.rank_index))));
  };
  const auto may_be_there = [&](const BlockedCall::Waiter& member) {
    return is_recent(member) && !IsAlwaysBuffered(*member.step.call) &&
           HasOneThread(replayed, member) &&
           !replayed.context.WatchdogCovers(replayed.ProcessAt(member.rank_index),
                                            *member.step.call);
  };
  for (const WaitComponent* component : OneOffCycles(replayed.graph)) {
    if (!cycles.known.empty() || !AllStopped(replayed, *component)) continue;
    const std::vector<BlockedCall::Waiter> waiters = WaitersIn(*component);
    if (has_unfinished_calls && std::ranges::all_of(waiters, is_there)) {
      cycles.known.push_back(component);
    } else if (std::ranges::all_of(waiters, may_be_there)) {
      cycles.possible.push_back(component);
    }
  }
  return cycles;
}

}  // namespace ncclspy
