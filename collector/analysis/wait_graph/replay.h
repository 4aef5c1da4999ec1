#pragma once

#include <cstdint>

#include <vector>

#include "collector/analysis/match/mismatches.h"

namespace ncclspy {

// Where a rank comes to rest when its calls are replayed under NCCL's ordering rules.
struct StopPoint {
  enum State : uint8_t {
    kFree,         // All of its calls can complete.
    kWaiting,      // A partner cannot start.
    kHeld,         // No seen partner is missing, yet the call is known not to have finished.
    kStreamStuck,  // Its own GPU has not got to a call that nothing else holds up.
    kMismatched,
  };
  State state = kFree;
  ReplayStep step;
};

// The wait-for graph's edges through one pairing: every waiter waits for every absent rank.
struct BlockedCall {
  struct Waiter {
    int rank_index = 0;
    ReplayStep step;
  };
  int pairing = 0;
  uint64_t index = 0;
  std::vector<Waiter> waiters;
  std::vector<int> absent;
  // Each absent rank waits for nobody, or is known to be kept from the call by what it waits in.
  bool proven = true;
};

using Cycle = std::vector<BlockedCall>;  // Each blocked call lacks a rank that waits in the next.
// Cycles that share ranks, and so are one deadlock.
using WaitComponent = std::vector<BlockedCall>;

struct WaitGraph {
  std::vector<StopPoint> stops;            // Per rank.
  std::vector<BlockedCall> blocked_calls;  // Those farthest from the graph's roots first.
  std::vector<WaitComponent> deadlocks;
  // Cycles that only buffering or concurrent streams get past: the first of each shape, and
  // whether it came up again.
  struct Hazard {
    WaitComponent component;
    bool recurs = false;
  };
  std::vector<Hazard> hazards;
};

WaitGraph Replay(const Context& context, Pairings& pairings,
                 const std::vector<Mismatch>& mismatches);

// A send so small that every transport takes it without its receiver.
bool IsAlwaysBuffered(const Call& call);

// Whether the call can finish before its partners start, because NCCL buffers it.
bool MayFinishAlone(const Job& job, const Participant& participant, const Call* call);

}  // namespace ncclspy
