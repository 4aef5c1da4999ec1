// Sends and receives.
#pragma once

#include <cstddef>
#include <vector>

#include "tools/sim/nccl/fabric.h"
#include "tools/sim/nccl/profiler.h"

namespace ncclspy::sim {

struct Transfer {
  bool is_send;
  int peer;
  void* buffer;
  size_t bytes;
  ncclDataType_t type;
  ApiCall api;
};

// Transfers with one peer in one direction go in order; the others progress independently.
// False if interrupted.
bool RunTransfers(Fabric& fabric, const std::vector<Transfer>& transfers);

}  // namespace ncclspy::sim
