#pragma once

#include "collector/analysis/transport/network.h"

// Where NCCL's own events are known to be missing or wrong. Link counts stay exact in these cases,
// since both ends miss the same steps. But nothing can then be said of a GPU.
namespace ncclspy {

// NCCL 2.29 and 2.30 send no events for a Broadcast, and later versions may not for grouped ones.
bool MayBeUncounted(const Process& process, const Call& call);

// Why the kernel counts of the rank's GPU may mislead, as a sentence; or null.
const char* BlindSpotOfGpu(const Job& job, const Network::Endpoint& endpoint);

// Whether NCCL launches it as a collective, and not as sends and receives.
constexpr bool RunsAsCollective(Op op) {
  return op == Op::kAllReduce || op == Op::kBroadcast || op == Op::kReduce ||
         op == Op::kAllGather || op == Op::kReduceScatter;
}

}  // namespace ncclspy
