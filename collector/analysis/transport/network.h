#pragma once

#include <algorithm>
#include <cstdint>
#include <limits>
#include <vector>

#include "collector/analysis/activity/activity.h"
#include "collector/analysis/notes.h"
#include "collector/analysis/transport/still_time.h"

// A communicator's transport counters, with the two ends of each link paired. Ranks in this folder
// are the communicator's, unless they are called global.
namespace ncclspy {

// One channel's connection from a sender to a receiver.
struct NetworkLink {
  int sender = 0;
  int receiver = 0;
  uint8_t channel = 0;
  Pattern pattern = Pattern::kRing;
  // All zero where an end has taken no step, or was not seen.
  LinkEnd sent;
  LinkEnd received;
  bool has_both_ends = false;
  StillTime still;
  // The shorter of the times for which each end, by its own clock, has stood still.
  Nanos still_at_each_end = std::numeric_limits<Nanos>::max();

  // A plugin may complete a receive of LL before its data comes, so the sender or the GPU must
  // agree.
  uint64_t arrived() const { return std::max(std::min(received.ready, sent.done), received.done); }
  // The data exists and has a place to go.
  bool is_in_flight() const { return std::min(sent.ready, received.posted) > arrived(); }
  bool has_input_for_gpu() const { return arrived() > received.done; }
  bool starves_gpu() const { return received.posted > received.done && !has_input_for_gpu(); }
  // While the network refuses one step, nothing shows whether the GPU has filled the next.
  bool has_room_for_gpu() const { return sent.posted > sent.ready && sent.ready == sent.passed_on; }
  bool blocks_gpu() const { return sent.ready > sent.done && !has_room_for_gpu(); }
  // The steps of the current operation that the sender has filled, and that have arrived.
  int64_t steps_filled() const { return static_cast<int64_t>(sent.ready - sent.before_operation); }
  int64_t steps_arrived() const {
    return static_cast<int64_t>(arrived() - received.before_operation);
  }
};

struct Network {
  struct Endpoint {
    const Member* member = nullptr;  // Null if it was not seen, or has no counters.
    const Transport* transport = nullptr;
    int host = -1;           // Into `hosts`.
    std::vector<int> links;  // Those that it sends or receives on.
  };

  int communicator = 0;
  std::vector<Endpoint> ranks;
  std::vector<std::vector<int>> hosts;  // The ranks of each, as NCCL tells hosts apart.
  std::vector<NetworkLink> links;
  // Every rank, link and kernel is listed, and the two ends of each link agree.
  bool is_whole = false;
  StillTime still;     // Of all that is listed.
  Nanos patience = 0;  // How long a standstill must last to be a fault.
};

// One for each communicator that has counters and that the job has not left behind.
std::vector<Network> FindNetworks(const Context& context, const CommonClocks& clocks, Notes& notes);

}  // namespace ncclspy
