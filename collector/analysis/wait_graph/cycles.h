#pragma once

#include <vector>

#include "collector/analysis/wait_graph/replay.h"

// Cycles in the wait-for graph.
namespace ncclspy {

// The blocked calls that lie on cycles, grouped by which lead to which, without the ranks that lie
// on none.
std::vector<WaitComponent> CyclicComponents(const std::vector<BlockedCall>& blocked_calls);

// Whether some cycle in it assumes no wait.
bool HasProvenCycle(const WaitComponent& component);

// A shortest cycle from the blocked call that the given rank is absent from, or else from the first
// blocked call.
Cycle CycleThrough(const WaitComponent& component, int rank_index);

std::vector<BlockedCall::Waiter> WaitersIn(const std::vector<BlockedCall>& blocked_calls);

}  // namespace ncclspy
