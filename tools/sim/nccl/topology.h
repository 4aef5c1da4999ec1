// One rank's neighbours in each channel's ring and tree.
#pragma once

#include <array>
#include <vector>

#include "tools/sim/nccl/fabric.h"

namespace ncclspy::sim {

inline constexpr int kNobody = -1;

struct Neighbours {
  int previous = kNobody;
  int next = kNobody;
  int parent = kNobody;
  std::vector<int> children;
};

struct Topology {
  Topology() = default;
  explicit Topology(const Fabric& fabric);

  bool IsRemote(int peer) const { return host_of[peer] != host_of[rank]; }

  int rank = 0;
  int hosts = 0;
  std::vector<int> host_of;  // Hosts are numbered in the order of their first ranks.
  std::array<Neighbours, kChannels> channels;
  int send_proxy = 0;    // The rank whose proxy runs this one's network sends.
  int client = kNobody;  // The other rank whose sends this one's proxy runs.
};

}  // namespace ncclspy::sim
