#pragma once

#include <string>

#include "absl/status/statusor.h"

namespace ncclspy {

// A line for each scenario.
std::string ListDemoScenarios();

// `ncclspy demo`. An empty name stands for the first scenario.
absl::StatusOr<int> RunDemo(const std::string& name, const std::string& format_name);

}  // namespace ncclspy
