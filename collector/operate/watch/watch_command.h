#pragma once

#include <string>

#include "absl/status/statusor.h"

namespace ncclspy {

struct WatchOptions {
  std::string job;
  double stall_after = 10;
  double interval = 1;
  int count = 0;
  bool no_inspect = false;
};

// `ncclspy watch`.
absl::StatusOr<int> Watch(const WatchOptions& options);

}  // namespace ncclspy
