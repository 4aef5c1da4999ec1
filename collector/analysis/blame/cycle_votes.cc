#include "collector/analysis/blame/cycle_votes.h"

#include <algorithm>
#include <set>

namespace ncclspy {
namespace {

std::set<int> RanksWaitingIn(const BlockedCall& blocked) {
  std::set<int> rank_indices;
  for (const BlockedCall::Waiter& waiter : blocked.waiters) rank_indices.insert(waiter.rank_index);
  return rank_indices;
}

// Whether the rest of the component waits directly for the blocked call's waiters. If rank 0 waits
// for rank 1, rank 1 for rank 2 and rank 2 for rank 0, then rank 1 may only be held up, and lacking
// the call says nothing against it.
bool IsOneOfTwoSides(const WaitComponent& component, const BlockedCall& blocked) {
  const std::set<int> waiters = RanksWaitingIn(blocked);
  return std::ranges::all_of(component, [&](const BlockedCall& other) {
    return &other == &blocked || std::ranges::all_of(other.absent, [&](int rank_index) {
      return waiters.contains(rank_index);
    });
  });
}

}  // namespace

std::vector<int> OutnumberedSide(const ReplayedJob& replayed, const WaitComponent& component) {
  std::vector<int> outnumbered;
  for (const BlockedCall& blocked : component) {
    const Pairing& pairing = replayed.PairingOf(blocked);
    const std::set<int> absent(blocked.absent.begin(), blocked.absent.end());
    std::vector<int> lacking;
    for (const Participant& participant : pairing.participants) {
      if (!participant.issued.Includes(blocked.index) || absent.contains(participant.rank_index))
        lacking.push_back(participant.rank_index);
    }
    if (pairing.kind != SequenceKey::kCollectives ||
        2 * lacking.size() >= pairing.participants.size())
      continue;
    if (!outnumbered.empty() || lacking.size() != absent.size() ||
        !IsOneOfTwoSides(component, blocked))
      return {};
    // If all issued it, and only some are waiting in it, the rest cast no vote on the order.
    const bool issued_it = std::ranges::all_of(pairing.participants, [&](const Participant& s) {
      return s.issued.Includes(blocked.index);
    });
    if (issued_it && blocked.waiters.size() + absent.size() < pairing.participants.size())
      return {};
    outnumbered = RanksOf(replayed.job(), lacking);
  }
  return outnumbered;
}

}  // namespace ncclspy
