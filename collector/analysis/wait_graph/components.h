#pragma once

#include <vector>

namespace ncclspy {

// Numbers a directed graph's strongly connected components, and returns each vertex's number. An
// edge never leads to a component with a higher number.
std::vector<int> StrongComponents(const std::vector<std::vector<int>>& successors);

}  // namespace ncclspy
