#include "tools/sim/nccl/topology.h"

#include <algorithm>
#include <map>

namespace ncclspy::sim {
namespace {

using RanksByHost = std::vector<std::vector<int>>;

// In the first tree a host's height is its lowest set bit, and host 0 is the root.
int ParentInFirstTree(int host, int hosts) {
  if (host == 0) return kNobody;
  const int height = host & -host;
  const int above = (host - height) | (2 * height);
  return above < hosts ? above : host - height;
}

struct TreeEdge {
  int child;
  int parent;
};

// The second tree is the first one shifted or mirrored, so that leaves and inner hosts swap.
std::vector<TreeEdge> TreeEdges(const RanksByHost& chains, int channel) {
  const int hosts = static_cast<int>(chains.size());
  const auto chain_at = [&](int place) -> const std::vector<int>& {
    if (channel == 0) return chains[place];
    return chains[hosts % 2 == 1 ? (place + 1) % hosts : hosts - 1 - place];
  };
  std::vector<TreeEdge> edges;
  for (const std::vector<int>& chain : chains) {
    for (size_t i = 1; i < chain.size(); ++i) edges.push_back({chain[i], chain[i - 1]});
  }
  for (int place = 1; place < hosts; ++place) {
    const int parent = ParentInFirstTree(place, hosts);
    // As in NCCL's balanced tree, a host's first child hangs from its second GPU.
    const std::vector<int>& above = chain_at(parent);
    edges.push_back({chain_at(place)[0], above[place < parent && above.size() > 1 ? 1 : 0]});
  }
  return edges;
}

Neighbours FindNeighbours(RanksByHost chains, int channel, int rank) {
  std::vector<int> ring;
  for (std::vector<int>& chain : chains) {
    if (channel == 1) std::ranges::reverse(chain);
    ring.insert(ring.end(), chain.begin(), chain.end());
  }
  const size_t place = std::ranges::find(ring, rank) - ring.begin();
  Neighbours found{.previous = ring[(place + ring.size() - 1) % ring.size()],
                   .next = ring[(place + 1) % ring.size()]};
  for (const auto [child, parent] : TreeEdges(chains, channel)) {
    if (child == rank) found.parent = parent;
    if (parent == rank) found.children.push_back(child);
  }
  return found;
}

}  // namespace

Topology::Topology(const Fabric& fabric) : rank(fabric.rank()), send_proxy(rank) {
  std::map<uint64_t, int> numbers;
  RanksByHost chains;
  for (int peer = 0; peer < fabric.size(); ++peer) {
    const auto [entry, is_new] = numbers.emplace(fabric.member(peer).host, hosts);
    if (is_new) chains.resize(++hosts);
    host_of.push_back(entry->second);
    chains[entry->second].push_back(peer);
  }
  for (int channel = 0; channel < kChannels; ++channel) {
    channels[channel] = FindNeighbours(chains, channel, rank);
  }
  if (!GetKnobs().steps.pxn) return;
  const std::vector<int>& local = chains[host_of[rank]];
  for (size_t i = 0; i < local.size(); ++i) {
    const int sender = local[i];
    const int proxy = local[(i + 1) % local.size()];
    if (fabric.member(sender).pid == fabric.member(proxy).pid) continue;
    if (sender == rank) send_proxy = proxy;
    if (proxy == rank) client = sender;
  }
}

}  // namespace ncclspy::sim
