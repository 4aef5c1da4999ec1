#pragma once

#include <vector>

#include "collector/analysis/transport/network.h"
#include "collector/analysis/wait_graph/replayed_job.h"

namespace ncclspy {

// A place at which the transport counters show that an operation is held up.
struct Blockage {
  enum Kind : uint8_t {
    kLink,          // Data is ready and has a place to go.
    kNotStarted,    // A GPU runs no NCCL kernel, while others run one that it has queued.
    kFrozenKernel,  // A kernel, or one of a host's, waits for nothing that the network could bring.
  };

  Kind kind = kLink;
  int network = 0;  // Into Standstill::networks.
  // A link's sender and receiver; or the GPUs, of which at least one is at fault.
  std::vector<int> ranks;
  uint8_t channel = 0;
  Pattern pattern = Pattern::kRing;
  int link = -1;  // For kLink, into Network::links.
  Nanos time = 0;
  bool is_proven = false;  // No hop that takes no steps is involved.
};

struct Standstill {
  std::vector<Network> networks;
  std::vector<Blockage> blockages;
  // Beside a stuck link, those that hold data too and have not stood still for long enough.
  std::vector<Blockage> undecided_links;
};

// Empty for a job without transport counters.
Standstill FindStandstill(const ReplayedJob& replayed, Notes& notes);

}  // namespace ncclspy
