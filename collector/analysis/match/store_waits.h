#pragma once

#include <string>

#include "collector/analysis/match/pairings.h"

namespace ncclspy {

// Adds one pairing for all waits on the store, and for each waiting rank a last step. The store
// does not say who will set a key, so every other rank is taken as absent, unless all wait for the
// default group's unique id, which is rank 0's to set.
void AddStoreWaits(const Context& context, Pairings& pairings);

// Whether the member waits for something of PyTorch's own: the connection, or a group's key.
bool WaitsToStartGroup(const Job& job, const Member& member);

// What follows "waits": "for the rendezvous at host:29500", or "on the store for" something.
std::string DescribeStoreWait(const Job& job, const Member& member);

}  // namespace ncclspy
