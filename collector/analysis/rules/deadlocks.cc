#include <algorithm>
#include <limits>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "collector/analysis/blame/tie_breakers.h"
#include "collector/analysis/rules/rules.h"
#include "collector/analysis/wait_graph/cycles.h"
#include "collector/model/wording.h"

namespace ncclspy {
namespace {

std::string DescribeCycle(const ReplayedJob& replayed, const Cycle& cycle) {
  constexpr size_t kMostEdges = 3;
  std::vector<std::string> edges;
  for (const BlockedCall& blocked : cycle) {
    if (edges.size() == kMostEdges)
      return absl::StrCat(absl::StrJoin(edges, "; "), "; and ", cycle.size() - kMostEdges, " more");
    const Wait wait = replayed.WaitOf(blocked);
    edges.push_back(absl::StrCat(FormatRanks(wait.waiting), " in ",
                                 wait.call ? Name(wait.call->call.op) : "a call", AtSite(wait.call),
                                 " for ", FormatRanks(wait.awaited)));
  }
  return absl::StrJoin(edges, "; ");
}

Verdict VerdictOfCycle(const ReplayedJob& replayed, const WaitComponent& component, Notes& notes) {
  const Blame blame = AssignBlame(DisputeOverCycle(replayed, component, notes)).value_or(Blame{});
  Verdict verdict{.kind = Kind::kDeadlock,
                  .culprits = blame.ranks,
                  .code = Code::kDeadlock,
                  .tie_breaker = blame.tie_breaker};
  const Cycle cycle = CycleThrough(
      component, blame.ranks.empty() ? -1 : RankIndexOf(replayed.job(), blame.ranks.front()));
  std::vector<int> rank_indices;
  verdict.waited = std::numeric_limits<Nanos>::max();
  for (const BlockedCall::Waiter& member : WaitersIn(cycle)) {
    rank_indices.push_back(member.rank_index);
    verdict.waited = std::min(verdict.waited, replayed.TimeIn(member.rank_index, member.step));
  }
  verdict.summary = RanksThat(RanksOf(replayed.job(), rank_indices), "waits for itself",
                              "wait for each other in a cycle");
  if (verdict.culprits.empty()) {
    verdict.reasons = {"Nothing shows which side left the usual order, so no rank is singled out."};
  } else {
    absl::StrAppend(&verdict.summary, "; ", FormatRanks(verdict.culprits),
                    blame.tie_breaker == kStageCount ? " ran another number of microbatches"
                                                     : " left the usual order");
    verdict.reasons = {blame.reason};
  }
  verdict.summary += ".";

  verdict.waits = replayed.WaitsLeadingTo(rank_indices);
  const std::vector<int> members = RanksOf(replayed.job(), rank_indices);
  for (Wait& wait : verdict.waits) {
    std::erase_if(wait.waiting,
                  [&](int rank) { return std::ranges::binary_search(members, rank); });
  }
  for (const BlockedCall& blocked : cycle)
    verdict.waits.emplace_back(replayed.WaitOf(blocked)).in_cycle = true;
  const auto lacks_culprit = std::ranges::find_if(cycle, [&](const BlockedCall& blocked) {
    return !verdict.culprits.empty() &&
           std::ranges::binary_search(replayed.WaitOf(blocked).awaited, verdict.culprits.front());
  });
  verdict.first_divergence = replayed.DivergenceAt(
      lacks_culprit != cycle.end() ? *lacks_culprit : cycle.front(), verdict.culprits);
  const bool certain = HasProvenCycle(component) && (blame.ranks.empty() || blame.is_corroborated);
  verdict.confidence = certain ? Confidence::kCertain : Confidence::kLikely;
  return verdict;
}

// Where nothing tells what a GPU has finished, the ranks of a cycle look absent. The cycle is the
// better reading if one rank clearly strayed into it, and no single absent rank explains the hang.
bool ProposeHiddenDeadlock(const Facts& facts, Proposals& proposals) {
  const ReplayedJob& replayed = facts.replayed;
  int unexplained = 0;
  for (int rank_index = 0; rank_index < std::ssize(facts.job.ranks); ++rank_index)
    unexplained +=
        replayed.ProcessAt(rank_index) >= 0 && replayed.StateOf(rank_index) == StopPoint::kFree;
  if (unexplained < 2) return false;
  std::vector<int> absent;
  for (const auto& [rank_index, root] : facts.roots.sure) {
    if (!EndedCleanly(replayed.ProcessOfIndex(rank_index)))
      absent.push_back(facts.job.ranks[rank_index].rank);
  }
  const auto needs_an_absent_rank = [&](const BlockedCall& blocked) {
    return std::ranges::any_of(
        facts.job.communicators[replayed.PairingOf(blocked).communicator].members,
        [&](const Member& member) { return std::ranges::binary_search(absent, member.rank); });
  };
  size_t examined = 0;
  for (const WaitComponent* component : facts.cycles.possible) {
    if (std::ranges::none_of(*component, needs_an_absent_rank)) continue;
    if (++examined > kMostDisputes) {
      proposals.notes.gaps.push_back(absl::StrCat(
          "Only ", kMostDisputes,
          " possible deadlocks were examined, so ranks that look absent may be in another."));
      break;
    }
    Verdict verdict = VerdictOfCycle(replayed, *component, proposals.notes);
    if (verdict.culprits.empty()) continue;
    verdict.confidence = Confidence::kLikely;
    proposals.Add(Rule::kHiddenDeadlock, std::move(verdict)).accounts_for = absent;
    return true;
  }
  return false;
}

}  // namespace

// Cycles of waits in which all have stopped. A cycle that the job got past is a warning.
void ProposeDeadlocks(const Facts& facts, Proposals& proposals) {
  const ReplayedJob& replayed = facts.replayed;
  for (const WaitComponent* component : facts.cycles.known)
    proposals.Add(Rule::kDeadlock, VerdictOfCycle(replayed, *component, proposals.notes));
  if (!facts.cycles.known.empty() || ProposeHiddenDeadlock(facts, proposals) ||
      replayed.graph.hazards.empty())
    return;
  const Cycle cycle = CycleThrough(replayed.graph.hazards.front().component, -1);
  std::vector<int> rank_indices;
  for (const BlockedCall::Waiter& member : WaitersIn(cycle))
    rank_indices.push_back(member.rank_index);
  proposals.notes.Warn(
      Code::kOrderHazard,
      absl::StrCat("This order of calls can deadlock unless NCCL buffers or overlaps them: ",
                   DescribeCycle(replayed, cycle), "."),
      RanksOf(facts.job, rank_indices));
}

}  // namespace ncclspy
