#include "tools/sim/nccl/schedule.h"

#include <strings.h>

#include <algorithm>
#include <string>

#include "tools/sim/nccl/arithmetic.h"

namespace ncclspy::sim {
namespace {

uint64_t DivideUp(uint64_t amount, uint64_t divisor) { return (amount + divisor - 1) / divisor; }

// The ranks among `peers`, which may be kNobody.
std::vector<int> Present(std::vector<int> peers) {
  std::erase(peers, kNobody);
  return peers;
}

// One step for each chunk.
Strand Pipeline(int channel, uint64_t bytes, int chunk_bytes, const std::vector<int>& sources,
                const std::vector<int>& targets) {
  const uint64_t loops = std::max<uint64_t>(1, DivideUp(bytes, chunk_bytes));
  return {.channel = channel,
          .sources = Present(sources),
          .targets = Present(targets),
          .loops = static_cast<int>(loops),
          .chunk_bytes = chunk_bytes,
          .step_bytes = DivideUp(bytes, loops)};
}

// A chunk takes half of the slots, and travels in two slices.
Strand AroundRing(int channel, uint64_t bytes_per_rank, int hops, const Neighbours& ring) {
  constexpr int kSlices = 2;
  Strand strand = Pipeline(channel, bytes_per_rank, GetKnobs().steps.buffer_bytes / 2,
                           {ring.previous}, {ring.next});
  strand.slices = kSlices;
  strand.ring_hops = hops;
  strand.window = 2 * kSlices;
  strand.chunk_bytes *= kSlices;  // What NCCL reports.
  strand.step_bytes = DivideUp(strand.step_bytes, kSlices);
  return strand;
}

std::vector<Strand> ChannelStrands(const Topology& topology, const Collective& call, bool is_tree,
                                   int channel, uint64_t bytes) {
  const Neighbours& near = topology.channels[channel];
  const int ranks = static_cast<int>(topology.host_of.size());
  const auto pipeline = [&](const std::vector<int>& sources, const std::vector<int>& targets) {
    const int slot_bytes = GetKnobs().steps.buffer_bytes / static_cast<int>(kSlots);
    return Pipeline(channel, bytes, slot_bytes, sources, targets);
  };
  const auto unless_root = [&](int tested, int peer) {
    return tested == call.root ? kNobody : peer;
  };
  if (is_tree && near.parent == kNobody) return {pipeline(near.children, near.children)};
  if (is_tree) {
    return {pipeline(near.children, {near.parent}), pipeline({near.parent}, near.children)};
  }
  switch (call.kind) {
    case CollectiveKind::kAllReduce:
      return {AroundRing(channel, DivideUp(bytes, ranks), 2 * (ranks - 1), near)};
    case CollectiveKind::kBroadcast:
      return {pipeline({unless_root(topology.rank, near.previous)},
                       {unless_root(near.next, near.next)})};
    case CollectiveKind::kReduce:
      return {pipeline({unless_root(near.previous, near.previous)},
                       {unless_root(topology.rank, near.next)})};
    default:
      return {AroundRing(channel, bytes, ranks - 1, near)};
  }
}

bool WantsTree() {
  static const bool tree = [] {
    const std::string name(Variable("NCCL_ALGO"));
    return strcasecmp(name.c_str(), "tree") == 0 || strcasecmp(name.c_str(), "allreduce:tree") == 0;
  }();
  return tree;
}

}  // namespace

Schedule ScheduleCollective(const Topology& topology, const Collective& call) {
  constexpr uint64_t kLeastForTwoChannels = 64 << 10;
  const uint64_t bytes = call.count * SizeOf(call.type);
  const bool per_rank =
      call.kind == CollectiveKind::kAllGather || call.kind == CollectiveKind::kReduceScatter;
  const uint64_t total = per_rank ? bytes * topology.host_of.size() : bytes;
  const int channels = total < kLeastForTwoChannels ? 1 : kChannels;
  Schedule schedule{.is_tree = call.kind == CollectiveKind::kAllReduce && WantsTree()};
  for (int channel = 0; channel < channels; ++channel) {
    schedule.channels.push_back(channel);
    for (const Strand& strand :
         ChannelStrands(topology, call, schedule.is_tree, channel, DivideUp(bytes, channels))) {
      schedule.strands.push_back(strand);
    }
  }
  return schedule;
}

Schedule ScheduleTransfer(const Topology& topology, const Transfer& transfer) {
  const int ranks = static_cast<int>(topology.host_of.size());
  const int distance =
      (ranks + (transfer.is_send ? 1 : -1) * (transfer.peer - topology.rank)) % ranks;
  const uint64_t slot_bytes = GetKnobs().steps.transfer_chunk_bytes;
  const int channels = transfer.bytes > slot_bytes ? kChannels : 1;
  int chunk_bytes = static_cast<int>(slot_bytes);
  if (topology.IsRemote(transfer.peer) && transfer.bytes < kSlots * slot_bytes) {
    chunk_bytes /= transfer.bytes < slot_bytes ? 4 : 2;
  }
  Schedule schedule{.for_transfers = true};
  for (int part = 0; part < channels; ++part) {
    const int channel = (distance + part) % kChannels;
    schedule.channels.push_back(channel);
    if (distance == 0) continue;
    schedule.strands.push_back(Pipeline(channel, DivideUp(transfer.bytes, channels), chunk_bytes,
                                        {transfer.is_send ? kNobody : transfer.peer},
                                        {transfer.is_send ? transfer.peer : kNobody}));
  }
  return schedule;
}

}  // namespace ncclspy::sim
