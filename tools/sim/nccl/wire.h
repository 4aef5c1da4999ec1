// The part of the fabric's shared memory that the step protocol uses. No data passes through it.
#pragma once

#include <atomic>
#include <cstdint>

#include "tools/sim/gpu/knobs.h"

namespace ncclspy::sim {

inline constexpr int kChannels = 2;

using Word = std::atomic<uint64_t>;

struct Route {
  int from;
  int to;
  int channel;
  bool for_transfers;  // Sends and receives have connections of their own.
};

// One connection. Its counts of steps run on from one operation to the next. Within a host there
// is no proxy, and only `filled` and `consumed` move.
struct Wire {
  Word offered;    // By the sender's proxy to its kernel.
  Word filled;     // By that kernel.
  Word arrived;    // At the receiver's host.
  Word completed;  // As the sender's proxy sees it.
  Word posted;     // By the receiver's proxy.
  Word delivered;  // By that proxy to its kernel.
  Word consumed;   // By that kernel.
  Word waiter;     // 1 more than the rank that waits for room, or 0.
};

// What a proxy does for one call on one connection. Its pointers are those of the process `pid`.
struct ProxyOp {
  Route route;
  bool is_send;
  uint64_t work;  // Which of its rank's pieces of work.
  int steps;
  int window;  // How many steps fit in the slots.
  int chunk_bytes;
  uint64_t step_bytes;
  LinkEffect fault;
  int mask;
  int pid;
  void* context;
  void* parent;
};

// Written by its rank, apart from the bell and `ops_taken`.
struct StepMember {
  static constexpr uint64_t kOutboxSize = 64;

  std::atomic<uint32_t> bell;
  std::atomic<bool> sleeping;
  Word data_moved;  // The last piece of work whose data has been exchanged.
  // Sends for the proxy of another process.
  Word ops_given;
  Word ops_taken;
  ProxyOp outbox[kOutboxSize];
};

}  // namespace ncclspy::sim
