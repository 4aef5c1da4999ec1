#pragma once

#include "collector/analysis/match/pairings.h"

// Calls that take no index but block. Each gets a pairing only while some rank is absent from it.
namespace ncclspy {

// ncclCommShrink waits for every member of the parent that it does not exclude.
void AddShrinks(const Context& context, Pairings& pairings);

// ncclCommDestroy waits for the live members on the same host.
void AddTeardowns(const Context& context, Pairings& pairings);

}  // namespace ncclspy
