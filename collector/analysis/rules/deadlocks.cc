#include "collector/analysis/rules/deadlocks.h"

#include <algorithm>
#include <limits>
#include <set>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "collector/analysis/blame/strays.h"
#include "collector/analysis/wait_graph/cycles.h"
#include "collector/model/wording.h"

namespace ncclspy {
namespace {

bool AllStopped(const ReplayedJob& replayed, const WaitComponent& component) {
  return std::ranges::all_of(WaitersIn(component), [&](const BlockedCall::Waiter& member) {
    return replayed.context.HasStopped(replayed.ProcessAt(member.rank_index));
  });
}

// Whether it never came up again, and no cycle through the same pairings came before it.
bool IsOneOff(const WaitGraph& graph, const WaitGraph::Hazard& hazard) {
  const auto pairings = [](const WaitGraph::Hazard& any) {
    std::set<int> in_it;
    for (const BlockedCall& blocked : any.component) in_it.insert(blocked.pairing);
    return in_it;
  };
  const auto& all = graph.hazards;
  return !hazard.recurs && &*std::ranges::find(all, pairings(hazard), pairings) == &hazard;
}

// Calls from different threads are recorded in an order that means nothing.
bool HasOneThread(const ReplayedJob& replayed, const BlockedCall::Waiter& member) {
  return std::ranges::all_of(
      replayed.pairings.steps[member.rank_index], [&](const ReplayStep& step) {
        return step.call == nullptr || step.call->thread == member.step.call->thread;
      });
}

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

Candidate CandidateOfCycle(const ReplayedJob& replayed, const WaitComponent& component) {
  const Strays strays = FindStrays(replayed, component);
  Candidate cause{.kind = Kind::kDeadlock, .culprits = strays.ranks, .code = "DEADLOCK"};
  const Cycle cycle = CycleThrough(
      component, strays.ranks.empty() ? -1 : RankIndexOf(replayed.job(), strays.ranks.front()));
  std::vector<int> rank_indices;
  cause.waited = std::numeric_limits<Nanos>::max();
  for (const BlockedCall::Waiter& member : WaitersIn(cycle)) {
    rank_indices.push_back(member.rank_index);
    cause.waited = std::min(cause.waited, replayed.TimeIn(member.rank_index, member.step));
  }
  cause.summary = RanksThat(RanksOf(replayed.job(), rank_indices), "waits for itself",
                            "wait for each other in a cycle");
  if (cause.culprits.empty()) {
    cause.reasons = {
        "Neither side left an order that the job had followed, so no rank is singled out."};
  } else {
    absl::StrAppend(&cause.summary, "; ", FormatRanks(cause.culprits), " ", strays.deed);
  }
  cause.summary += ".";

  cause.waits = replayed.WaitsLeadingTo(rank_indices);
  const std::vector<int> members = RanksOf(replayed.job(), rank_indices);
  for (Wait& wait : cause.waits) {
    std::erase_if(wait.waiting,
                  [&](int rank) { return std::ranges::binary_search(members, rank); });
  }
  for (const BlockedCall& blocked : cycle)
    cause.waits.emplace_back(replayed.WaitOf(blocked)).in_cycle = true;
  const auto lacks_culprit = std::ranges::find_if(cycle, [&](const BlockedCall& blocked) {
    return !cause.culprits.empty() &&
           std::ranges::binary_search(replayed.WaitOf(blocked).awaited, cause.culprits.front());
  });
  cause.first_divergence = replayed.DivergenceAt(
      lacks_culprit != cycle.end() ? *lacks_culprit : cycle.front(), cause.culprits);
  const bool certain =
      HasProvenCycle(component) && (strays.ranks.empty() || strays.is_corroborated);
  cause.confidence = certain ? Confidence::kCertain : Confidence::kLikely;
  return cause;
}

}  // namespace

std::optional<Candidate> FindDeadlock(const ReplayedJob& replayed, bool stalled) {
  std::optional<Candidate> found;
  for (const WaitComponent& component : replayed.graph.deadlocks) {
    if (!AllStopped(replayed, component)) continue;
    Candidate cause = CandidateOfCycle(replayed, component);
    if (!found) {
      found = std::move(cause);
      continue;
    }
    found->culprits.insert(found->culprits.end(), cause.culprits.begin(), cause.culprits.end());
    found->culprits = Ascending(std::move(found->culprits));
    found->confidence = std::max(found->confidence, cause.confidence);
    if (found->reasons.size() < 3) found->reasons.push_back("Independently: " + cause.summary);
  }
  if (found || !stalled) return found;
  for (const WaitGraph::Hazard& hazard : replayed.graph.hazards) {
    const bool is_still_there =
        std::ranges::all_of(WaitersIn(hazard.component), [&](const BlockedCall::Waiter& member) {
          const StopPoint& stop = replayed.graph.stops[member.rank_index];
          const int p = replayed.ProcessAt(member.rank_index);
          return (stop.state == StopPoint::kHeld && stop.step.call == member.step.call) ||
                 (member.step.call != nullptr && member.step.call->progress == Progress::kUnknown &&
                  replayed.context.activities[p].unfinished >= kSecond &&
                  replayed.context.activities[p].last_call - member.step.call->entered < kSecond);
        });
    if (IsOneOff(replayed.graph, hazard) && is_still_there &&
        AllStopped(replayed, hazard.component))
      return CandidateOfCycle(replayed, hazard.component);
  }
  return std::nullopt;
}

std::optional<Candidate> FindHiddenDeadlock(const ReplayedJob& replayed,
                                            const std::vector<int>& absent) {
  const Job& job = replayed.job();
  // One rank that all the others wait for explains the hang by itself.
  int unexplained = 0;
  for (int rank_index = 0; rank_index < std::ssize(job.ranks); ++rank_index)
    unexplained += replayed.ProcessAt(rank_index) >= 0 &&
                   replayed.graph.stops[rank_index].state == StopPoint::kFree;
  if (replayed.context.has_watchdog || unexplained < 2) return std::nullopt;

  const auto may_be_there = [&](const BlockedCall::Waiter& member) {
    const Call* call = member.step.call;
    const Activity& activity = replayed.context.activities[replayed.ProcessAt(member.rank_index)];
    return call != nullptr && call->progress == Progress::kUnknown && !IsAlwaysBuffered(*call) &&
           activity.last_call - call->entered < kSecond && HasOneThread(replayed, member);
  };
  const auto needs_an_absent_rank = [&](const BlockedCall& blocked) {
    return std::ranges::any_of(
        job.communicators[replayed.PairingOf(blocked).communicator].members,
        [&](const Member& member) { return std::ranges::binary_search(absent, member.rank); });
  };
  for (const WaitGraph::Hazard& hazard : replayed.graph.hazards) {
    if (!IsOneOff(replayed.graph, hazard) ||
        std::ranges::none_of(hazard.component, needs_an_absent_rank) ||
        !std::ranges::all_of(WaitersIn(hazard.component), may_be_there) ||
        !AllStopped(replayed, hazard.component))
      continue;
    Candidate cause = CandidateOfCycle(replayed, hazard.component);
    if (cause.culprits.empty()) continue;
    cause.confidence = Confidence::kLikely;
    return cause;
  }
  return std::nullopt;
}

std::vector<Finding> FindOrderHazards(const ReplayedJob& replayed) {
  if (replayed.graph.hazards.empty()) return {};
  const Cycle cycle = CycleThrough(replayed.graph.hazards.front().component, -1);
  std::vector<int> rank_indices;
  for (const BlockedCall::Waiter& member : WaitersIn(cycle))
    rank_indices.push_back(member.rank_index);
  return {Warning(
      "ORDER_HAZARD",
      absl::StrCat("This order of calls can deadlock unless NCCL buffers or overlaps them: ",
                   DescribeCycle(replayed, cycle), "."),
      RanksOf(replayed.job(), rank_indices))};
}

}  // namespace ncclspy
