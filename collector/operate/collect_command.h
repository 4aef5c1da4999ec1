#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "collector/operate/collect.h"
#include "collector/operate/gather.h"

namespace ncclspy {

struct CollectOptions {
  bool node = false;
  bool no_inspect = false;
  std::vector<std::string> paths;
  GatherOptions gather;
  JobChoice choice;
  double stall_after = ToSeconds(DiagnosisOptions().stall_after);
  std::string save;
  std::string format = "text";
  std::string output;

  bool reads_node() const { return node || (paths.empty() && !gather.wanted()); }
  DiagnosisOptions diagnosis() const { return {.stall_after = FromSeconds(stall_after)}; }
};

// `ncclspy collect`, which is also `ncclspy-collect`.
absl::StatusOr<int> Collect(const CollectOptions& options);

}  // namespace ncclspy
