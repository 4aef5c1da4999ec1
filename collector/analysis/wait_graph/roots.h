#pragma once

#include <cstdint>
#include <map>
#include <vector>

#include "collector/analysis/notes.h"
#include "collector/analysis/wait_graph/replayed_job.h"

namespace ncclspy {

// A rank that others wait for, and that waits for nobody.
struct Root {
  const BlockedCall* blocked = nullptr;  // Where it is missed; null when nobody has got that far.
  Nanos waited = 0;
};

// The longest wait so far, whether or not it is a fault yet.
struct LongestWait {
  Nanos waited = 0;
  uint64_t site = 0;
  std::vector<int> awaited;  // Global ranks.
};

// By rank index, the roots that have kept others waiting too long.
struct Roots {
  std::map<int, Root> sure;
  std::map<int, Root> doubtful;  // They may be waiting for ranks that were not seen.
  LongestWait longest;
};

Roots FindRoots(const ReplayedJob& replayed, Notes& notes);

}  // namespace ncclspy
