#pragma once

#include <cstdint>
#include <vector>

#include "collector/model/time.h"

// What NCCL's profiler interface showed of one rank's part in a communicator. Counts are
// cumulative. Ranks are the communicator's.
namespace ncclspy {

// How an operation uses the connections. Links count both directions of transfers as kSends.
enum class Pattern : uint8_t { kRing, kTree, kOtherAlgorithm, kSends, kReceives };
constexpr bool IsTransfer(Pattern pattern) { return pattern >= Pattern::kSends; }

// The steps on one end of a network connection.
struct LinkEnd {
  int rank = 0;  // Whose end it is. Under PXN, another process on its host runs and records it.
  int peer = 0;
  uint8_t channel = 0;
  Pattern pattern = Pattern::kRing;

  //                         Sending                     Receiving
  uint64_t posted = 0;            // Slot offered to the GPU     Receive posted
  uint64_t ready = 0;             // Filled by the GPU           Arrived
  uint64_t passed_on = 0;         // Taken by the network        Handed to the GPU
  uint64_t done = 0;              // Completed                   Released by the GPU
  uint64_t before_operation = 0;  // The steps of the operations before the current one.
  Nanos moved = 0;                // No count has changed from then to Transport::watched_until.
  Nanos in_flight = 0;            // Sending: how long the network has held steps, by samples.
};

// The work that one channel of NCCL's kernels has begun and finished.
struct KernelCount {
  uint8_t channel = 0;
  Pattern pattern = Pattern::kRing;
  uint64_t started = 0;
  uint64_t finished = 0;
  uint64_t operation = 0;  // The highest to start, of the launched collectives or transfers.
  Nanos moved = 0;

  bool is_running() const { return started > finished; }
};

struct Transport {
  uint64_t hash = 0;  // NCCL's own id of the communicator.
  int nodes = 0;
  std::vector<LinkEnd> sends;
  std::vector<LinkEnd> receives;
  std::vector<KernelCount> kernels;
  uint64_t launched = 0;  // Collectives, without those that NCCL runs as transfers.
  Nanos last_launch = 0;
  Nanos watched_until = 0;
  Nanos ended = 0;             // When it was aborted or freed, if it was.
  bool is_incomplete = false;  // Some links or kernels are not listed. The listed ones are exact.
  uint64_t launched_transfers = 0;

  bool has_running_kernel() const;
  // The latest whose kernel has started; 0 for none.
  uint64_t latest_collective() const;
  uint64_t latest_transfer() const;
  bool has_queued_kernel() const {
    return launched > latest_collective() || launched_transfers > latest_transfer();
  }
  // When a link or a kernel last moved; 0 for never.
  Nanos last_move() const;
};

}  // namespace ncclspy
