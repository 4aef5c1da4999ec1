#include "collector/analysis/wait_graph/cycles.h"

#include <algorithm>
#include <iterator>
#include <map>

#include "absl/container/flat_hash_map.h"
#include "collector/analysis/wait_graph/components.h"

namespace ncclspy {
namespace {

// Vertices are the blocked calls, then the ranks that wait.
struct BlockedCallGraph {
  explicit BlockedCallGraph(const std::vector<BlockedCall>& blocked_calls)
      : edges(blocked_calls.size()) {
    for (int k = 0; k < std::ssize(blocked_calls); ++k) {
      for (const BlockedCall::Waiter& waiter : blocked_calls[k].waiters) {
        const auto [at, is_new] = vertex_of_rank.try_emplace(waiter.rank_index, edges.size());
        if (is_new) edges.emplace_back();
        edges[at->second].push_back(k);
      }
    }
    for (size_t k = 0; k < blocked_calls.size(); ++k) {
      for (const int rank_index : blocked_calls[k].absent) {
        if (vertex_of_rank.contains(rank_index)) edges[k].push_back(vertex_of_rank.at(rank_index));
      }
    }
  }

  std::vector<std::vector<int>> edges;
  absl::flat_hash_map<int, int> vertex_of_rank;
};

}  // namespace

std::vector<WaitComponent> CyclicComponents(const std::vector<BlockedCall>& blocked_calls) {
  const BlockedCallGraph graph(blocked_calls);
  const std::vector<int> components = StrongComponents(graph.edges);
  std::map<int, size_t> position_of_component;
  std::vector<WaitComponent> cyclic;
  for (size_t k = 0; k < blocked_calls.size(); ++k) {
    const auto is_outside = [&](int rank_index) {
      const auto vertex = graph.vertex_of_rank.find(rank_index);
      return vertex == graph.vertex_of_rank.end() || components[vertex->second] != components[k];
    };
    if (std::ranges::all_of(blocked_calls[k].absent, is_outside)) continue;
    const auto [at, is_new] = position_of_component.try_emplace(components[k], cyclic.size());
    if (is_new) cyclic.emplace_back();
    BlockedCall& blocked = cyclic[at->second].emplace_back(blocked_calls[k]);
    std::erase_if(blocked.absent, is_outside);
    std::erase_if(blocked.waiters,
                  [&](const BlockedCall::Waiter& waiter) { return is_outside(waiter.rank_index); });
  }
  return cyclic;
}

bool HasProvenCycle(const WaitComponent& component) {
  std::vector<BlockedCall> proven;
  std::ranges::copy_if(component, std::back_inserter(proven), &BlockedCall::proven);
  return !CyclicComponents(proven).empty();
}

Cycle CycleThrough(const WaitComponent& component, int rank_index) {
  const BlockedCallGraph graph(component);
  const auto lacks_rank = std::ranges::find_if(component, [&](const BlockedCall& blocked) {
    return std::ranges::count(blocked.absent, rank_index) > 0;
  });
  const bool is_inside = lacks_rank != component.end();
  const int start = is_inside ? static_cast<int>(lacks_rank - component.begin()) : 0;

  std::vector<int> queue =
      is_inside ? std::vector{graph.vertex_of_rank.at(rank_index)} : graph.edges[0];
  std::vector<int> came_from(graph.edges.size(), -1);
  for (const int vertex : queue) came_from[vertex] = start;
  for (size_t i = 0; came_from[start] < 0; ++i) {
    for (const int next : graph.edges[queue[i]]) {
      if (came_from[next] >= 0) continue;
      came_from[next] = queue[i];
      queue.push_back(next);
    }
  }
  Cycle cycle;
  for (int vertex = came_from[start]; vertex != start; vertex = came_from[vertex]) {
    if (vertex < std::ssize(component)) cycle.push_back(component[vertex]);
  }
  cycle.push_back(component[start]);
  std::ranges::reverse(cycle);
  return cycle;
}

std::vector<BlockedCall::Waiter> WaitersIn(const std::vector<BlockedCall>& blocked_calls) {
  std::vector<BlockedCall::Waiter> waiters;
  for (const BlockedCall& blocked : blocked_calls)
    waiters.insert(waiters.end(), blocked.waiters.begin(), blocked.waiters.end());
  return waiters;
}

}  // namespace ncclspy
