#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace ncclspy {

struct EndedSegments {
  std::vector<std::string> paths;
  size_t jobs = 0;
  uint64_t bytes = 0;
  size_t kept = 0;                // Of jobs that still run.
  std::vector<std::string> gaps;  // Files that could not be read, so may be anyone's.
};

// This user's segments of jobs that have no live process on this node, in any attempt.
EndedSegments FindEndedSegments();

// `ncclspy clean`.
absl::StatusOr<int> Clean(bool dry_run);

}  // namespace ncclspy
