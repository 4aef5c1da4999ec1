#pragma once

#include <vector>

#include "collector/model/job.h"

namespace ncclspy {

// What a job left behind when it shrank or rebuilt a communicator without ranks that had died.
struct Recovery {
  std::vector<bool> is_left_behind;  // Per process.
  std::vector<bool> is_abandoned;    // Per communicator: it has such a rank.
  std::vector<Nanos> recovered_at;   // Per process: when it began the new communicator, or 0.
};

Recovery FindRecovery(const Job& job);

}  // namespace ncclspy
