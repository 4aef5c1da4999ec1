// The collectives that are not made of sends and receives.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "tools/sim/nccl/fabric.h"
#include "tools/sim/nccl/profiler.h"

namespace ncclspy::sim {

enum class CollectiveKind { kAllReduce, kReduce, kReduceScatter, kBroadcast, kAllGather };

using Scalar = std::array<std::byte, 8>;

struct Collective {
  CollectiveKind kind;
  const void* input;
  void* output;
  size_t count;
  ncclDataType_t type;
  ncclRedOp_t op = ncclSum;
  int root = 0;
  std::optional<Scalar> factor;  // Of a PreMulSum.
  ApiCall api;
};

const char* FunctionName(CollectiveKind kind);

// Runs this rank's part of the communicator's collective number `index`. It waits only for the
// ranks whose data it needs, and hangs if one of them made another call. False if interrupted.
// It fails if one of `network_senders` closes without having finished the call.
bool RunCollective(Fabric& fabric, uint64_t index, const Collective& call,
                   const std::vector<int>& network_senders);

}  // namespace ncclspy::sim
