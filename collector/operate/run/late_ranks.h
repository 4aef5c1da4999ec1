#pragma once

#include <vector>

#include "collector/operate/run/run_identity.h"

namespace ncclspy {

// Follows a wrapper's ranks while none of them has a segment. Other nodes may already be waiting
// for them, and only this node can say where they are.
class LateRanks {
 public:
  explicit LateRanks(const RunIdentity& identity);

  // Those that are alive now. Empty for a job that has no ranks elsewhere.
  std::vector<Process> Read();

 private:
  RunIdentity identity_;
  Nanos started_;
  Nanos next_search_;
  std::vector<Process> found_;
};

}  // namespace ncclspy
