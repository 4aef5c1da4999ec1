#pragma once

#include <string>
#include <vector>

#include "collector/analysis/wait_graph/replayed_job.h"

namespace ncclspy {

// Who in a deadlock is to blame for it.
struct Strays {
  std::vector<int> ranks;        // Empty when nothing singles anyone out.
  std::string deed;              // "left the usual order".
  bool is_corroborated = false;  // Both a majority and the job's habits point at them.
};

Strays FindStrays(const ReplayedJob& replayed, const WaitComponent& component);

}  // namespace ncclspy
