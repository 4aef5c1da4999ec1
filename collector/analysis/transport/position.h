#pragma once

#include <vector>

#include "collector/analysis/transport/standstill.h"

// Where a blockage lies: in the calls, and on the path of their data.
namespace ncclspy {

// The record of the collective that is held up on this rank, or null. NCCL reorders a group's
// transfers, so for them it is the latest that the rank, or both ends of the link, have issued.
const Call* FindHeldCall(const Job& job, const Network& network, const Blockage& blockage,
                         int rank);

// The hops near the blockage on its channel, between global ranks.
std::vector<Hop> HopsAround(const Network& network, const Blockage& blockage);

}  // namespace ncclspy
