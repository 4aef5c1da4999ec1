#include "collector/analysis/wait_graph/components.h"

#include <algorithm>
#include <cstddef>
#include <utility>

namespace ncclspy {

// Tarjan's algorithm, with its own stack because wait chains can be thousands of ranks long.
std::vector<int> StrongComponents(const std::vector<std::vector<int>>& successors) {
  const int size = static_cast<int>(successors.size());
  std::vector<int> component(size, -1), order(size, -1), lowest(size), open;
  std::vector<std::pair<int, size_t>> path;
  int visited = 0;
  int components = 0;
  const auto enter = [&](int vertex) {
    order[vertex] = lowest[vertex] = visited++;
    open.push_back(vertex);
    path.emplace_back(vertex, 0);
  };
  for (int start = 0; start < size; ++start) {
    if (order[start] < 0) enter(start);
    while (!path.empty()) {
      const int vertex = path.back().first;
      if (path.back().second < successors[vertex].size()) {
        const int next = successors[vertex][path.back().second++];
        if (order[next] < 0) {
          enter(next);
        } else if (component[next] < 0) {
          lowest[vertex] = std::min(lowest[vertex], order[next]);
        }
        continue;
      }
      path.pop_back();
      if (!path.empty())
        lowest[path.back().first] = std::min(lowest[path.back().first], lowest[vertex]);
      if (lowest[vertex] != order[vertex]) continue;
      for (; component[vertex] < 0; open.pop_back()) component[open.back()] = components;
      ++components;
    }
  }
  return component;
}

}  // namespace ncclspy
