#include "collector/analysis/slowdown/stages.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <set>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "collector/analysis/join/disjoint_sets.h"
#include "collector/analysis/slowdown/stretches.h"
#include "collector/model/queries.h"

namespace ncclspy {
namespace {

// What a rank does in every step.
struct Routine {
  std::set<int> collectives;          // Communicators.
  std::set<int> gradient_reductions;  // Of those.
  std::set<int> partners;             // Ranks.
  std::set<int> partners_by_schedule;
  std::set<uint64_t> transfer_sites;
  uint64_t round_trips = 0;  // With one partner, in the whole run.
};

// What the names in a stack's frames say. Ranks share their stacks, so each is searched once.
struct StackUse {
  explicit StackUse(const Stack& stack)
      : reduces_gradients(ReducesGradientsMeanwhile(stack)),
        is_by_schedule(IsPipelineTransfer(stack)) {}

  bool reduces_gradients;
  bool is_by_schedule;
};
using StackUses = absl::flat_hash_map<const Stack*, StackUse>;

Routine RoutineOf(const Job& job, const StepTable::Row& row, StackUses& uses) {
  const Process& process = *row.process;
  const auto use_of = [&](const SiteTimes& site) {
    const Stack& stack = *process.stacks[site.stack];
    return uses.try_emplace(&stack, stack).first->second;
  };
  Routine routine;
  std::map<uint16_t, bool> transfers;  // By membership: whether a known schedule makes them.
  for (const SiteTimes& site : row.times->sites) {
    if (site.recent.empty() || site.membership == kNoMembership) continue;
    if (IsCollective(site.op)) {
      routine.collectives.insert(row.CommunicatorOf(site));
      if (site.stack != kNoStack && use_of(site).reduces_gradients)
        routine.gradient_reductions.insert(row.CommunicatorOf(site));
    } else if (site.stack != kNoStack) {
      transfers[site.membership] |= use_of(site).is_by_schedule;
      routine.transfer_sites.insert(process.stacks[site.stack]->site);
    }
  }
  for (const auto& [membership, is_by_schedule] : transfers) {
    const Communicator& communicator = job.communicators[row.seats[membership].communicator];
    const auto& peers = process.memberships[membership].peers;
    const auto traffic = [](const PeerTraffic& peer) {
      return peer.sends.issued + peer.receives.issued;
    };
    uint64_t most = 0;
    for (const PeerTraffic& peer : peers) most = std::max(most, traffic(peer));
    for (const PeerTraffic& peer : peers) {
      const int partner = GlobalRank(job, communicator, peer.peer);
      // A few transfers only set the job up, or log its loss.
      if (traffic(peer) * 4 < most || partner == row.rank) continue;
      routine.partners.insert(partner);
      routine.round_trips =
          std::max(routine.round_trips, std::min(peer.sends.issued, peer.receives.issued));
      if (is_by_schedule) routine.partners_by_schedule.insert(partner);
    }
  }
  return routine;
}

bool AreReplicas(const Routine& a, const Routine& b) {
  return std::ranges::find_first_of(a.gradient_reductions, b.gradient_reductions) !=
         a.gradient_reductions.end();
}

// For each row, one row of its pipeline. Empty if there is none. Short of a known schedule, ranks
// that exchange with many, in a ring, with replicas or all from the same lines are no stages.
std::vector<size_t> FindPipelines(const StepTable& table, const std::vector<Routine>& routines) {
  const bool has_schedule = std::ranges::any_of(
      routines, [](const Routine& routine) { return !routine.partners_by_schedule.empty(); });
  DisjointSets pipelines(routines.size());
  bool has_stages = has_schedule;
  for (size_t row = 0; row < routines.size(); ++row) {
    const auto& partners =
        has_schedule ? routines[row].partners_by_schedule : routines[row].partners;
    if (partners.size() > 2 && !has_schedule) return {};
    for (const int partner : partners) {
      const auto other = std::ranges::lower_bound(table.rows, partner, {}, &StepTable::Row::rank);
      if (other == table.rows.end() || other->rank != partner) continue;
      const size_t other_row = other - table.rows.begin();
      pipelines.Join(row, other_row);
      if (!has_schedule && AreReplicas(routines[row], routines[other_row])) return {};
      has_stages |= routines[row].transfer_sites != routines[other_row].transfer_sites;
    }
  }
  const auto is_an_end = [](const Routine& routine) { return routine.partners.size() == 1; };
  if (!has_schedule && !table.lacks_ranks && std::ranges::none_of(routines, is_an_end)) return {};
  std::vector<size_t> pipeline_of(has_stages ? routines.size() : 0);
  for (size_t row = 0; row < pipeline_of.size(); ++row) pipeline_of[row] = pipelines.Find(row);
  return pipeline_of;
}

double BubbleOf(const StepTable& table, const Routine& first,
                const std::vector<size_t>& pipeline_of) {
  if (table.counted_by != CountedBy::kOptimizerSteps || table.lacks_ranks || first.round_trips == 0)
    return 0;
  const auto stages = static_cast<double>(std::ranges::count(pipeline_of, pipeline_of.front()));
  const auto steps = static_cast<double>(table.rows.front().times->latest.back().first);
  return (stages - 1) * steps / static_cast<double>(first.round_trips);
}

}  // namespace

// Ranks hold the same stage if they share collectives that reach no two ranks of one pipeline.
Stages FindStages(const Job& job, const StepTable& table) {
  std::vector<Routine> routines;
  routines.reserve(table.rows.size());
  StackUses uses;
  for (const StepTable::Row& row : table.rows) routines.push_back(RoutineOf(job, row, uses));
  const std::vector<size_t> pipeline_of = FindPipelines(table, routines);
  if (pipeline_of.empty()) {
    std::vector<size_t> all(routines.size());
    std::iota(all.begin(), all.end(), 0);
    return {{all}};
  }
  absl::flat_hash_map<int, std::vector<size_t>> members;
  for (size_t row = 0; row < routines.size(); ++row) {
    for (const int communicator : routines[row].collectives) members[communicator].push_back(row);
  }
  DisjointSets same_stage(routines.size());
  for (const auto& [communicator, rows] : members) {
    absl::flat_hash_set<size_t> reached;
    for (const size_t row : rows) reached.insert(pipeline_of[row]);
    if (reached.size() < rows.size()) continue;
    for (const size_t row : rows) same_stage.Join(rows.front(), row);
  }
  Stages stages = {.bubble = BubbleOf(table, routines.front(), pipeline_of)};
  absl::flat_hash_map<size_t, size_t> places;
  for (size_t row = 0; row < routines.size(); ++row) {
    const auto [place, is_new] = places.try_emplace(same_stage.Find(row), stages.rows.size());
    if (is_new) stages.rows.emplace_back();
    stages.rows[place->second].push_back(row);
  }
  return stages;
}

}  // namespace ncclspy
