#include "collector/analysis/join/generations.h"

#include <algorithm>
#include <limits>
#include <map>
#include <set>
#include <string_view>
#include <tuple>

#include "collector/analysis/join/disjoint_sets.h"
#include "collector/analysis/join/grouping.h"

namespace ncclspy {
namespace {

// Processes whose lives overlap.
struct Overlap {
  std::vector<int> processes;
  std::set<int> ranks;
  int restart_count = 0;
  Nanos birth = 0;
  Nanos end = 0;
};

std::vector<Overlap> FindOverlaps(const std::vector<Process>& processes, std::vector<int> series) {
  std::ranges::stable_sort(series, {}, [&](int p) { return BirthOf(processes[p]); });
  std::vector<Overlap> overlaps;
  for (const int p : series) {
    const Process& process = processes[p];
    if (overlaps.empty() || BirthOf(process) > overlaps.back().end) {
      overlaps.push_back({.birth = BirthOf(process)});
    }
    Overlap& overlap = overlaps.back();
    overlap.processes.push_back(p);
    overlap.ranks.insert(FirstClaim(process.launch).rank);
    overlap.restart_count = std::max(overlap.restart_count, process.launch.restart_count);
    overlap.end = std::max(
        overlap.end, process.ended() ? process.last_alive : std::numeric_limits<Nanos>::max());
  }
  return overlaps;
}

// One rank may end before the next has called NCCL. So neighbours in time are one generation unless
// a rank or the restart count says otherwise, and the closest are joined first.
DisjointSets JoinNeighbours(std::vector<Overlap>& overlaps) {
  std::vector<std::pair<Nanos, int>> pauses;
  for (int i = 1; i < std::ssize(overlaps); ++i)
    pauses.emplace_back(overlaps[i].birth - overlaps[i - 1].end, i);
  std::ranges::sort(pauses);
  DisjointSets generations(overlaps.size());
  for (const auto& [length, i] : pauses) {
    Overlap& before = overlaps[generations.Find(i - 1)];
    Overlap& after = overlaps[generations.Find(i)];
    if (before.restart_count != after.restart_count ||
        std::ranges::any_of(after.ranks, [&](int rank) { return before.ranks.contains(rank); })) {
      continue;
    }
    before.ranks.merge(after.ranks);
    generations.Join(i, i - 1);
  }
  return generations;
}

}  // namespace

Nanos BirthOf(const Process& process) {
  return process.started ? process.started : process.sampled;
}

std::vector<Generation> FindGenerations(const std::vector<Process>& processes) {
  using Text = std::string_view;
  std::map<std::tuple<Text, Text, Text, Text>, std::vector<int>> all_series;
  for (int p = 0; p < std::ssize(processes); ++p) {
    const Process& process = processes[p];
    if (FirstClaim(process.launch).rank < 0) continue;
    all_series[{process.host, process.clock, process.launch.job_id, process.launch.master}]
        .push_back(p);
  }

  std::vector<Generation> generations(processes.size());
  for (const auto& [launcher, series] : all_series) {
    std::vector<Overlap> overlaps = FindOverlaps(processes, series);
    DisjointSets joined = JoinNeighbours(overlaps);
    int number = 0;
    for (int i = 0; i < std::ssize(overlaps); ++i) {
      if (i > 0 && joined.Find(i) != joined.Find(i - 1)) ++number;
      for (const int p : overlaps[i].processes) generations[p] = {series.front(), number};
    }
    for (const int p : series) generations[p].replaced = generations[p].number < number;
  }
  return generations;
}

}  // namespace ncclspy
