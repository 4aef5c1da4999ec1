// Turns a call into the steps that this rank's kernel takes for it.
#pragma once

#include <cstdint>
#include <vector>

#include "tools/sim/nccl/collective.h"
#include "tools/sim/nccl/topology.h"
#include "tools/sim/nccl/transfer.h"

namespace ncclspy::sim {

// A part of a kernel that runs by itself. Each move waits for a step from every source and for a
// slot to every target, then consumes the former and fills the latter.
struct Strand {
  int channel;
  std::vector<int> sources;
  std::vector<int> targets;
  int loops = 1;
  int slices = 1;     // The steps of one chunk.
  int ring_hops = 0;  // If set, a loop sends a chunk, passes chunks on, and only receives the last.
  int window = kSlots;
  int chunk_bytes = 0;
  uint64_t step_bytes = 0;

  int Moves() const { return loops * slices * (ring_hops + 1); }
  int StepsPerConnection() const { return loops * slices * (ring_hops == 0 ? 1 : ring_hops); }
  bool Receives(int move) const { return ring_hops == 0 || Hop(move) != 0; }
  bool Sends(int move) const { return ring_hops == 0 || Hop(move) != ring_hops; }
  int Hop(int move) const { return move / slices % (ring_hops + 1); }
};

struct Schedule {
  bool for_transfers = false;
  bool is_tree = false;
  std::vector<int> channels;
  std::vector<Strand> strands;
};

Schedule ScheduleCollective(const Topology& topology, const Collective& call);
Schedule ScheduleTransfer(const Topology& topology, const Transfer& transfer);

}  // namespace ncclspy::sim
