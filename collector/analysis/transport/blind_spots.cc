#include "collector/analysis/transport/blind_spots.h"

#include <algorithm>
#include <ranges>

namespace ncclspy {
namespace {

constexpr int kFirstWithUncountedBroadcasts = 22900;
constexpr int kFirstWithoutBlindSpots = 23200;

// An uncounted call may be running, or its unsent data may block the collective after it.
bool MayBeInUncountedCall(const Process& process, size_t membership, const Transport& transport,
                          Nanos gpu_moved) {
  uint64_t counted_to_pass =
      transport.launched - std::min(transport.latest_collective(), transport.launched) + 2;
  for (const Call& call : process.calls.Backwards()) {
    if (call.entered < gpu_moved - kLongestUsualLag) break;
    if (call.membership != membership || !RunsAsCollective(call.op) || call.index == 0) continue;
    if (MayBeUncounted(process, call)) return true;
    if (--counted_to_pass == 0) break;
  }
  return false;
}

// After a direct call, NCCL stops counting a graph's launches on the host, and from then on takes
// kernels for finished that have not run.
bool MixesGraphsWithDirectCalls(const Process& process, size_t membership) {
  if (process.nccl_version >= kFirstWithoutBlindSpots) return false;
  bool has_graph = false;
  for (const Call& call : process.calls.ForwardsOn(static_cast<int>(membership))) {
    if (!MovesData(call.op)) continue;
    const bool is_of_graph = call.from_graph || call.outcome == Outcome::kCaptured;
    if (has_graph && !is_of_graph) return true;
    has_graph |= is_of_graph;
  }
  return process.memberships[membership].unseen_graph_launches;
}

}  // namespace

bool MayBeUncounted(const Process& process, const Call& call) {
  const int version = process.nccl_version;  // 0 if it is linked statically.
  return call.op == Op::kBroadcast && (version == 0 || version >= kFirstWithUncountedBroadcasts) &&
         (version < kFirstWithoutBlindSpots || call.group != 0) &&
         SettingOf(process, "NCCL_ALLGATHERV_ENABLE") != "0";
}

const char* BlindSpotOfGpu(const Job& job, const Network::Endpoint& endpoint) {
  const Member& member = *endpoint.member;
  const Process& process = job.ProcessOf(member);
  const Nanos gpu_moved = endpoint.transport->last_move();
  for (size_t m = 0; m < process.memberships.size(); ++m) {
    const Boxed<Transport>& transport = process.memberships[m].transport;
    if (!transport || job.seats[member.process][m].rank != member.rank) continue;
    if (MayBeInUncountedCall(process, m, *transport, gpu_moved)) {
      return "NCCL may not have reported the steps of a recent Broadcast, so no GPU is named. "
             "NCCL_ALLGATHERV_ENABLE=0 makes it report them.";
    }
    if (MixesGraphsWithDirectCalls(process, m)) {
      return "NCCL misreports kernels once CUDA graphs and direct calls are mixed on a "
             "communicator, so no GPU is named.";
    }
  }
  return nullptr;
}

}  // namespace ncclspy
