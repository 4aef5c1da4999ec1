#include "collector/analysis/transport/stuck_gpus.h"

#include <algorithm>
#include <map>
#include <set>

#include "collector/analysis/transport/position.h"

namespace ncclspy {
namespace {

// Calls `visit` with the transport, or null, of each NCCL communicator in use on the member's GPU.
void ForEachTransportOfGpu(const Context& context, const Member& member, auto visit) {
  const Process& process = context.job.ProcessOf(member);
  for (size_t m = 0; m < process.memberships.size(); ++m) {
    const Membership& membership = process.memberships[m];
    if (membership.backend != Backend::kNccl || !membership.has(Facet::kEveryCall) ||
        context.job.seats[member.process][m].rank != member.rank)
      continue;
    if (membership.transport) {
      if (!context.WentOnWithout(member.process, *membership.transport))
        visit(&*membership.transport);
    } else if (membership.state == CommState::kReady && membership.size > 1) {
      visit(static_cast<const Transport*>(nullptr));
    }
  }
}

// Whether the GPU is known to be in no kernel of another communicator, and not to be working
// through their queues either.
bool IsIdleElsewhere(const Context& context, const Network& network, int rank) {
  const Network::Endpoint& own = network.ranks[rank];
  bool is_idle = true;
  ForEachTransportOfGpu(context, *own.member, [&](const Transport* transport) {
    if (transport == own.transport) return;
    is_idle &=
        transport != nullptr && !transport->is_incomplete && !transport->has_running_kernel() &&
        std::ranges::all_of(transport->kernels, [&](const KernelCount& kernel) {
          return own.transport->watched_until - kernel.moved >= network.patience - kUsualSkew;
        });
  });
  return is_idle;
}

// ---- A kernel that never started

// What the rank has queued and not started: a collective that others have, or a transfer.
std::optional<Blockage> FindAwaitedKernel(const Network& network, int rank,
                                          const KernelCount* furthest) {
  const Transport& transport = *network.ranks[rank].transport;
  const uint64_t started = transport.latest_collective();
  if (furthest != nullptr && started < furthest->operation && started < transport.launched)
    return Blockage{.channel = furthest->channel, .pattern = furthest->pattern};
  for (const int place : network.ranks[rank].links) {
    const NetworkLink& link = network.links[place];
    const bool is_sender = link.sender == rank;
    const bool is_awaited =
        is_sender ? link.has_room_for_gpu() && link.starves_gpu() : link.has_input_for_gpu();
    if (IsTransfer(link.pattern) && is_awaited &&
        (!is_sender || network.ranks[link.receiver].transport->has_running_kernel()))
      return Blockage{.channel = link.channel, .pattern = link.pattern, .link = place};
  }
  if (transport.launched_transfers > transport.latest_transfer())
    return Blockage{.pattern = Pattern::kSends};
  return std::nullopt;
}

// Copy engines and one-sided calls can hold a stream without a kernel event.
bool WaitsInEarlierCall(const ReplayedJob& replayed, const Network& network,
                        const Blockage& blockage) {
  const Member& member = *network.ranks[blockage.ranks.front()].member;
  const StopPoint& stop = replayed.graph.stops[RankIndexOf(replayed.job(), member.rank)];
  if (stop.state != StopPoint::kWaiting) return false;
  const Call* queued = FindHeldCall(replayed.job(), network, blockage, blockage.ranks.front());
  return queued == nullptr || stop.step.call == nullptr ||
         stop.step.call->entered < queued->entered;
}

void FindUnstartedKernels(const ReplayedJob& replayed, const Network& network,
                          std::vector<Blockage>& found) {
  const KernelCount* furthest = nullptr;
  bool is_any_running = false;
  for (const Network::Endpoint& endpoint : network.ranks) {
    for (const KernelCount& kernel : endpoint.transport->kernels) {
      is_any_running |= kernel.is_running();
      if (!IsTransfer(kernel.pattern) &&
          kernel.operation > (furthest != nullptr ? furthest->operation : 0))
        furthest = &kernel;
    }
  }
  // A small broadcast finishes on the others without it. They then wait only for its host.
  std::set<int> absent;
  for (const BlockedCall& blocked : replayed.graph.blocked_calls)
    absent.insert(blocked.absent.begin(), blocked.absent.end());
  for (int rank = 0; rank < std::ssize(network.ranks); ++rank) {
    const Network::Endpoint& endpoint = network.ranks[rank];
    const bool is_awaited =
        is_any_running || absent.contains(RankIndexOf(replayed.job(), endpoint.member->rank));
    if (!is_awaited || endpoint.transport->has_running_kernel()) continue;
    std::optional<Blockage> blockage = FindAwaitedKernel(network, rank, furthest);
    if (!blockage || !IsIdleElsewhere(replayed.context, network, rank)) continue;
    blockage->kind = Blockage::kNotStarted;
    blockage->ranks = {rank};
    if (!WaitsInEarlierCall(replayed, network, *blockage)) found.push_back(*blockage);
  }
}

// ---- A kernel that froze in a collective

// One host's part in one channel of a collective. Hops within a host take no steps, so it is judged
// as a whole, by the links into and out of it.
struct Stretch {
  uint64_t collective = 0;
  Pattern pattern = Pattern::kRing;
  std::vector<int> ranks;  // Those that have not finished it.
  std::vector<const NetworkLink*> inputs;
  std::vector<const NetworkLink*> outputs;
  bool has_every_link = true;  // None belongs to a rank that has finished.
  // Otherwise a link that is done with this collective may show the next one's steps.
  bool is_latest_launched = true;
};

// Empty unless all of the host's ranks have got to the collective.
std::optional<Stretch> StretchOf(const Network& network, const std::vector<int>& host,
                                 uint8_t channel) {
  std::map<int, const KernelCount*> latest;
  std::optional<Stretch> stretch;
  for (const int rank : host) {
    for (const KernelCount& kernel : network.ranks[rank].transport->kernels) {
      if (kernel.channel != channel || IsTransfer(kernel.pattern)) continue;
      if (latest[rank] == nullptr || kernel.operation > latest[rank]->operation)
        latest[rank] = &kernel;
      if (kernel.is_running() && (!stretch || kernel.operation < stretch->collective))
        stretch = Stretch{kernel.operation, kernel.pattern};
    }
  }
  for (const int rank : host) {
    if (!stretch || latest[rank] == nullptr || latest[rank]->operation < stretch->collective)
      return std::nullopt;
    const bool is_in_it =
        latest[rank]->operation == stretch->collective && latest[rank]->is_running();
    if (is_in_it) stretch->ranks.push_back(rank);
    stretch->is_latest_launched &= network.ranks[rank].transport->launched == stretch->collective;
    for (const int place : network.ranks[rank].links) {
      const NetworkLink& link = network.links[place];
      const bool is_output = link.sender == rank;
      // Algorithms share connections, so an earlier one's unsent data blocks this one too.
      const bool concerns_it = link.pattern == stretch->pattern ||
                               (is_output && !IsTransfer(link.pattern) && link.blocks_gpu());
      if (link.channel != channel || !concerns_it) continue;
      stretch->has_every_link &= is_in_it;
      if (is_in_it) (is_output ? stretch->outputs : stretch->inputs).push_back(&link);
    }
  }
  return stretch;
}

// A host's own buffers can take up all that it was sent. But in a ring, a host that only waits has
// passed on at least as many steps as it got.
bool KeepsRingData(const Stretch& stretch) {
  if (stretch.inputs.size() != 1 || stretch.outputs.size() != 1) return false;
  const NetworkLink& output = *stretch.outputs.front();
  return output.has_room_for_gpu() &&
         output.steps_filled() < stretch.inputs.front()->steps_arrived() &&
         (output.steps_filled() > 0 || stretch.is_latest_launched);
}

// A host in a tree reduces towards its parent and broadcasts from it at the same time, and nothing
// says which neighbour that is. With input from all but one, either direction can go on, since the
// root has only one neighbour. A leaf can go on while it has room, and it sends before it receives.
bool KeepsTreeData(const Stretch& stretch, const NetworkLink& starved) {
  const auto back = std::ranges::find(stretch.outputs, starved.sender, &NetworkLink::receiver);
  if (!stretch.has_every_link || back == stretch.outputs.end() || !(*back)->has_room_for_gpu())
    return false;
  if (stretch.inputs.size() == 1) return (*back)->steps_filled() > starved.steps_arrived();
  return stretch.is_latest_launched ||
         std::ranges::any_of(stretch.inputs, &NetworkLink::has_input_for_gpu);
}

bool CanGoOn(const Network& network, const Stretch& stretch) {
  if (std::ranges::any_of(stretch.outputs, &NetworkLink::blocks_gpu)) return false;
  const auto starved = std::ranges::count_if(stretch.inputs, &NetworkLink::starves_gpu);
  if (starved == 0) {
    // CollNet crosses the network without steps.
    return stretch.pattern != Pattern::kOtherAlgorithm || network.hosts.size() == 1 ||
           std::ranges::any_of(stretch.inputs, &NetworkLink::has_input_for_gpu);
  }
  return starved == 1 && ((stretch.pattern == Pattern::kRing && KeepsRingData(stretch)) ||
                          (stretch.pattern == Pattern::kTree &&
                           KeepsTreeData(stretch, **std::ranges::find_if(
                                                      stretch.inputs, &NetworkLink::starves_gpu))));
}

void FindFrozenCollectives(const Network& network, const std::vector<int>& host,
                           std::vector<Blockage>& found) {
  std::set<uint8_t> channels;
  for (const int rank : host) {
    for (const KernelCount& kernel : network.ranks[rank].transport->kernels) {
      if (kernel.is_running() && !IsTransfer(kernel.pattern)) channels.insert(kernel.channel);
    }
  }
  std::optional<Blockage> narrowest;
  for (const uint8_t channel : channels) {
    const std::optional<Stretch> stretch = StretchOf(network, host, channel);
    if (!stretch || stretch->ranks.empty() || !CanGoOn(network, *stretch) ||
        (narrowest && narrowest->ranks.size() <= stretch->ranks.size()))
      continue;
    narrowest = {
        .kind = Blockage::kFrozenKernel,
        .ranks = stretch->ranks,
        .channel = channel,
        .pattern = stretch->pattern,
        .is_proven = host.size() == 1 &&
                     std::ranges::any_of(stretch->inputs, &NetworkLink::has_input_for_gpu) &&
                     std::ranges::any_of(stretch->outputs, &NetworkLink::has_room_for_gpu)};
  }
  if (narrowest) found.push_back(*narrowest);
}

// ---- A kernel that froze in sends and receives

struct TransferState {
  bool waits = false;  // For the network.
  int usable_link = -1;
};

// Of each channel on which the rank's kernel runs transfers.
std::map<uint8_t, TransferState> TransferStatesOf(const Network& network, int rank) {
  std::map<uint8_t, TransferState> states;
  std::set<std::pair<uint8_t, Pattern>> running;
  for (const KernelCount& kernel : network.ranks[rank].transport->kernels) {
    if (!kernel.is_running() || !IsTransfer(kernel.pattern)) continue;
    running.emplace(kernel.channel, kernel.pattern);
    states[kernel.channel];
  }
  for (const int place : network.ranks[rank].links) {
    const NetworkLink& link = network.links[place];
    const bool is_sender = link.sender == rank;
    if (!IsTransfer(link.pattern) ||
        !running.contains({link.channel, is_sender ? Pattern::kSends : Pattern::kReceives}))
      continue;
    TransferState& state = states[link.channel];
    state.waits |= is_sender ? link.blocks_gpu() : link.starves_gpu();
    if (is_sender ? link.has_room_for_gpu() : link.has_input_for_gpu()) state.usable_link = place;
  }
  return states;
}

bool MayTransferWithinHost(const Job& job, const Network& network, int rank) {
  const Network::Endpoint& own = network.ranks[rank];
  const Membership& membership = job.MembershipOf(*own.member);
  return network.hosts[own.host].size() > 1 &&
         (membership.peers_incomplete || membership.unseen_graph_launches ||
          membership.peers.empty() ||
          std::ranges::any_of(membership.peers, [&](const PeerTraffic& traffic) {
            return traffic.peer != rank && network.ranks[traffic.peer].host == own.host;
          }));
}

void FindFrozenTransfers(const ReplayedJob& replayed, const Network& network,
                         const std::vector<int>& host, std::vector<Blockage>& found) {
  // Among GPUs that send to each other, only all together can be said to wait for nothing.
  std::optional<Blockage> of_host;
  std::vector<int> running;
  bool may_wait = !replayed.graph.blocked_calls.empty() || !replayed.graph.deadlocks.empty() ||
                  !replayed.graph.hazards.empty();
  for (const int rank : host) {
    const bool is_visible = !MayTransferWithinHost(replayed.job(), network, rank);
    for (const auto& [channel, state] : TransferStatesOf(network, rank)) {
      may_wait |= state.waits;
      of_host = {.kind = Blockage::kFrozenKernel, .channel = channel, .pattern = Pattern::kSends};
      if (state.waits || !is_visible || state.usable_link < 0) continue;
      of_host->ranks = {rank};
      of_host->link = state.usable_link;
      of_host->is_proven = true;
      found.push_back(*of_host);
      return;
    }
    const Network::Endpoint& endpoint = network.ranks[rank];
    if (endpoint.transport->has_running_kernel()) {
      running.push_back(rank);
    } else {
      may_wait |= endpoint.transport->has_queued_kernel() ||
                  replayed.job().MembershipOf(*endpoint.member).unseen_graph_launches;
    }
    may_wait |=
        !IsIdleElsewhere(replayed.context, network, rank) ||
        std::ranges::any_of(network.ranks[rank].transport->kernels, [](const KernelCount& kernel) {
          return kernel.is_running() && !IsTransfer(kernel.pattern);
        });
  }
  if (!of_host || may_wait) return;
  of_host->ranks = std::move(running);
  found.push_back(*of_host);
}

}  // namespace

std::vector<Blockage> FindStuckGpus(const ReplayedJob& replayed, const Network& network) {
  std::vector<Blockage> found;
  FindUnstartedKernels(replayed, network, found);
  for (const std::vector<int>& host : network.hosts) {
    FindFrozenCollectives(network, host, found);
    FindFrozenTransfers(replayed, network, host, found);
  }
  for (Blockage& blockage : found) blockage.time = network.still.length();
  return found;
}

}  // namespace ncclspy
