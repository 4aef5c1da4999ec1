#include "collector/analysis/wait_graph/replayed_job.h"

#include <algorithm>
#include <map>

#include "collector/analysis/match/twin_calls.h"
#include "collector/model/wording.h"

namespace ncclspy {

Nanos ReplayedJob::TimeIn(int rank_index, const ReplayStep& step) const {
  const Activity& activity = context.activities[ProcessAt(rank_index)];
  if (activity.is_final) return 0;
  const Nanos since =
      step.call != nullptr && step.call->entered != 0 ? step.call->entered : activity.last_call;
  return (activity.aborted != 0 ? activity.aborted : activity.end) - since;
}

Nanos ReplayedJob::TimeUnfinished(int process) const {
  const Activity& activity = context.activities[process];
  if (activity.unfinished <= 0) return 0;
  const int communicator = job().seats[process][activity.unfinished_membership].communicator;
  const Activity& last = context.activities[context.last_to_call[communicator]];
  const bool comparable =
      ShareClock(job().processes[process], job().processes[context.last_to_call[communicator]]);
  const Nanos later =
      comparable ? last.last_call - activity.last_call : activity.quiet() - last.quiet();
  return activity.unfinished - std::max<Nanos>(later, 0);
}

std::optional<CallView> ReplayedJob::ViewOfStep(int rank_index, const ReplayStep& step) const {
  if (step.call != nullptr) return ViewOf(job(), ProcessAt(rank_index), *step.call);
  const Participant& participant = pairings.pairings[step.pairing].participants[step.participant];
  return CallAt(job(), *participant.member, participant.key, step.index);
}

uint64_t ReplayedJob::WaitingSite(const BlockedCall::Waiter& waiter) const {
  return SiteOf(job().processes[ProcessAt(waiter.rank_index)], waiter.step.call);
}

Wait ReplayedJob::WaitOf(const BlockedCall& blocked) const {
  Wait wait{.awaited = RanksOf(job(), blocked.absent),
            .communicator = PairingOf(blocked).communicator,
            .proven = blocked.proven && !PairingOf(blocked).is_guessed};
  for (const BlockedCall::Waiter& waiter : blocked.waiters)
    wait.waiting.push_back(job().ranks[waiter.rank_index].rank);
  if (!blocked.waiters.empty())
    wait.call = ViewOfStep(blocked.waiters.front().rank_index, blocked.waiters.front().step);
  return wait;
}

std::vector<Wait> ReplayedJob::WaitsLeadingTo(const std::vector<int>& rank_indices) const {
  std::vector<bool> leads(job().ranks.size());
  for (const int rank_index : rank_indices) leads[rank_index] = true;
  std::vector<Wait> waits;
  for (auto blocked = graph.blocked_calls.rbegin(); blocked != graph.blocked_calls.rend();
       ++blocked) {
    if (std::ranges::none_of(blocked->absent, [&](int rank_index) { return leads[rank_index]; }))
      continue;
    // Ranks that are already known to be victims add nothing by waiting in a second place.
    bool adds = false;
    for (const BlockedCall::Waiter& waiter : blocked->waiters) {
      adds |= !leads[waiter.rank_index];
      leads[waiter.rank_index] = true;
    }
    if (adds) waits.push_back(WaitOf(*blocked));
  }
  std::ranges::reverse(waits);
  return waits;
}

Divergence ReplayedJob::DivergenceAt(const BlockedCall& blocked,
                                     const std::vector<int>& culprits) const {
  const Pairing& pairing = PairingOf(blocked);
  Divergence divergence = PositionOn(job(), pairing, blocked.index);
  std::vector<int> absent[2];
  std::vector<Side> present;
  std::map<uint64_t, size_t> side_of_site;
  TwinCalls calls(job());
  for (const Participant& participant : pairing.participants) {
    const int rank = job().ranks[participant.rank_index].rank;
    const bool diverged = std::ranges::binary_search(culprits, rank);
    if (!participant.issued.Includes(blocked.index)) {
      if (participant.issued.Lacks(blocked.index)) absent[diverged].push_back(rank);
      continue;
    }
    auto call =
        calls
            .At(*participant.member, participant.key,
                pairing.kind >= SequenceKey::kCreation || pairing.is_uncounted ? 0 : blocked.index)
            .value_or(CallView{});
    const auto [at, is_new] = side_of_site.try_emplace(
        (call.stack ? call.stack->site : 0) * 2 + diverged, present.size());
    if (is_new) present.push_back({.call = std::move(call), .diverged = diverged});
    present[at->second].ranks.push_back(rank);
  }
  std::vector<Side>& sides = divergence.sides;
  sides = AbsentSides(job(), Ascending(absent[true]), true);
  for (Side& side : present) {
    side.ranks = Ascending(std::move(side.ranks));
    sides.push_back(std::move(side));
  }
  for (Side& side : AbsentSides(job(), Ascending(absent[false]), false))
    sides.push_back(std::move(side));
  std::ranges::stable_partition(sides, &Side::diverged);
  return divergence;
}

}  // namespace ncclspy
