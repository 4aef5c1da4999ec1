#include "collector/analysis/blame/strays.h"

#include <algorithm>
#include <map>
#include <set>

#include "collector/analysis/blame/habits.h"
#include "collector/analysis/blame/same_role.h"
#include "collector/analysis/blame/schedules.h"
#include "collector/analysis/blame/transitions.h"
#include "collector/analysis/wait_graph/cycles.h"

namespace ncclspy {
namespace {

std::vector<Suspect> SuspectsIn(const ReplayedJob& replayed, const WaitComponent& component) {
  std::map<int, Suspect> by_rank;
  for (const BlockedCall::Waiter& member : WaitersIn(component)) {
    if (member.step.call == nullptr) continue;
    Suspect& suspect = by_rank[member.rank_index];
    suspect = {replayed.job().ranks[member.rank_index].rank, replayed.ProcessAt(member.rank_index),
               std::max(suspect.call, member.step.call, std::less<>())};
  }
  std::vector<Suspect> suspects;
  suspects.reserve(by_rank.size());
  for (const auto& [rank_index, suspect] : by_rank) suspects.push_back(suspect);
  return suspects;
}

std::set<int> RanksWaitingIn(const BlockedCall& blocked) {
  std::set<int> rank_indices;
  for (const BlockedCall::Waiter& waiter : blocked.waiters) rank_indices.insert(waiter.rank_index);
  return rank_indices;
}

// Whether the rest of the component waits directly for the blocked call's waiters. In a longer
// cycle, those that the blocked call lacks may only be held up by the one who strayed.
bool IsOneOfTwoSides(const WaitComponent& component, const BlockedCall& blocked) {
  const std::set<int> waiters = RanksWaitingIn(blocked);
  return std::ranges::all_of(component, [&](const BlockedCall& other) {
    return &other == &blocked || std::ranges::all_of(other.absent, [&](int rank_index) {
      return waiters.contains(rank_index);
    });
  });
}

// The few who lack a collective that most of its communicator has issued, if there is just one such
// collective.
std::vector<int> OutnumberedSide(const ReplayedJob& replayed, const WaitComponent& component) {
  std::vector<int> outnumbered;
  for (const BlockedCall& blocked : component) {
    const Pairing& pairing = replayed.PairingOf(blocked);
    const std::set<int> absent(blocked.absent.begin(), blocked.absent.end());
    std::vector<int> lacking;
    for (const Participant& participant : pairing.participants) {
      if (participant.issued < blocked.index || absent.contains(participant.rank_index))
        lacking.push_back(participant.rank_index);
    }
    if (pairing.kind != SequenceKey::kCollectives ||
        2 * lacking.size() >= pairing.participants.size())
      continue;
    if (!outnumbered.empty() || lacking.size() != absent.size() ||
        !IsOneOfTwoSides(component, blocked))
      return {};
    // One that issued it behind a call for a few others may be keeping the order that they broke.
    const bool issued_it = std::ranges::all_of(
        pairing.participants, [&](const Participant& s) { return s.issued >= blocked.index; });
    if (issued_it && blocked.waiters.size() + absent.size() < pairing.participants.size())
      return {};
    outnumbered = RanksOf(replayed.job(), lacking);
  }
  return outnumbered;
}

// A lone rank in a collective that all the other, many members have not issued.
std::vector<int> LoneCaller(const ReplayedJob& replayed, const WaitComponent& component) {
  std::vector<int> lone;
  for (const BlockedCall& blocked : component) {
    const Pairing& pairing = replayed.PairingOf(blocked);
    const auto callers = std::ranges::count_if(
        pairing.participants, [&](const Participant& s) { return s.issued >= blocked.index; });
    if (pairing.kind != SequenceKey::kCollectives || pairing.participants.size() < 3 ||
        callers != 1)
      continue;
    if (!lone.empty() || !IsOneOfTwoSides(component, blocked)) return {};
    lone = replayed.WaitOf(blocked).waiting;
  }
  return lone;
}

}  // namespace

Strays FindStrays(const ReplayedJob& replayed, const WaitComponent& component) {
  constexpr const char* kByHabit = "left the usual order";
  const Job& job = replayed.job();
  const std::vector<Suspect> suspects = SuspectsIn(replayed, component);
  const std::vector<int> outnumbered = OutnumberedSide(replayed, component);
  Strays by_majority = {outnumbered.empty() ? LoneCaller(replayed, component) : outnumbered,
                        "took another order than the rest"};
  if (EffortFor(replayed.graph.deadlocks.size()) == Effort::kWithoutTrails) return by_majority;

  const std::vector<Company> companies = CompareWithSameRole(job, suspects);
  std::map<Company, std::vector<int>> ranks_by_company;
  for (size_t i = 0; i < suspects.size(); ++i)
    ranks_by_company[companies[i]].push_back(suspects[i].rank);
  const auto broke_habit = [&](size_t reach) {
    std::vector<int> ranks = TookUnheardOfTurn(job, suspects, reach);
    std::erase_if(ranks, [&](int rank) {
      return std::ranges::count(ranks_by_company[Company::kKept], rank) > 0;
    });
    return ranks;
  };
  const std::vector<int> nearby = broke_habit(kNearby);

  // The best evidence first.
  if (const auto& parted = ranks_by_company[Company::kParted]; parted.size() == 1)
    return {parted, "left the order that ranks in the same role kept",
            parted == outnumbered && parted == nearby};
  if (suspects.size() == 2) {
    if (const auto rank = MissedDueCall(job, suspects[0], suspects[1]))
      return {{*rank}, "went past a call that was due"};
  }
  if (!nearby.empty()) return {nearby, kByHabit, nearby == outnumbered};
  if (!outnumbered.empty()) return by_majority;
  if (const auto far_back = broke_habit(kFarBack); !far_back.empty()) return {far_back, kByHabit};
  return by_majority;
}

}  // namespace ncclspy
