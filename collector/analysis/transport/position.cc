#include "collector/analysis/transport/position.h"

#include <algorithm>
#include <deque>
#include <ranges>

#include "collector/analysis/transport/blind_spots.h"

namespace ncclspy {
namespace {

constexpr size_t kMostHops = 16;

const Call* FindHeldCollective(const Job& job, const Network::Endpoint& endpoint) {
  const Transport& transport = *endpoint.transport;
  uint64_t held = transport.latest_collective() + 1;
  for (const KernelCount& kernel : transport.kernels) {
    if (kernel.is_running() && !IsTransfer(kernel.pattern)) held = std::min(held, kernel.operation);
  }
  if (held > transport.launched) return nullptr;
  uint64_t later = transport.launched - held;
  for (const Call& call : job.ProcessOf(*endpoint.member).calls | std::views::reverse) {
    if (call.membership != endpoint.member->membership || call.outcome != Outcome::kReturned ||
        call.index == 0 || !RunsAsCollective(call.op))
      continue;
    if (MayBeUncounted(job.ProcessOf(*endpoint.member), call)) return nullptr;
    if (later-- == 0) return &call;
  }
  return nullptr;
}

const Call* FindHeldTransfer(const Job& job, const Network& network, const NetworkLink& link,
                             int rank) {
  const Member& sender = *network.ranks[link.sender].member;
  const Member& receiver = *network.ranks[link.receiver].member;
  const SequenceKey sends{SequenceKey::kSends, link.receiver};
  const SequenceKey receives{SequenceKey::kReceives, link.sender};
  const uint64_t index = std::min(IssuedBy(job.MembershipOf(sender), sends).at_least,
                                  IssuedBy(job.MembershipOf(receiver), receives).at_least);
  return rank == link.sender ? FindRecord(job, sender, sends, index)
                             : FindRecord(job, receiver, receives, index);
}

Hop HopOf(const Network& network, const NetworkLink& link) {
  const bool is_not_taken = link.has_input_for_gpu() || link.sent.ready > link.received.posted;
  return {network.ranks[link.sender].member->rank, network.ranks[link.receiver].member->rank,
          link.is_in_flight()  ? Hop::kStuck
          : is_not_taken       ? Hop::kNotTaken
          : link.starves_gpu() ? Hop::kNothingToSend
                               : Hop::kIdle};
}

// The links into or out of a rank's host, on the blockage's channel, whose ends were both seen.
std::vector<const NetworkLink*> LinksOfHost(const Network& network, const Blockage& blockage,
                                            int rank, bool outwards) {
  std::vector<const NetworkLink*> links;
  for (const int neighbour : network.hosts[network.ranks[rank].host]) {
    for (const int place : network.ranks[neighbour].links) {
      const NetworkLink& link = network.links[place];
      if ((outwards ? link.sender : link.receiver) == neighbour &&
          link.channel == blockage.channel && link.pattern == blockage.pattern &&
          network.ranks[link.sender].member != nullptr &&
          network.ranks[link.receiver].member != nullptr)
        links.push_back(&link);
    }
  }
  return links;
}

// Follows the ring both ways from the blockage, a link at a time.
std::vector<Hop> HopsOfRing(const Network& network, const Blockage& blockage) {
  std::deque<const NetworkLink*> path;
  if (blockage.link >= 0) path.push_back(&network.links[blockage.link]);
  const auto extend = [&](bool outwards) {
    const int rank = path.empty() ? blockage.ranks.front()
                     : outwards   ? path.back()->receiver
                                  : path.front()->sender;
    const std::vector<const NetworkLink*> next = LinksOfHost(network, blockage, rank, outwards);
    if (next.size() != 1 || std::ranges::count(path, next.front()) != 0) return false;
    path.insert(outwards ? path.end() : path.begin(), next.front());
    return true;
  };
  const bool shares_hosts = network.hosts.size() < network.ranks.size();
  for (bool grew = true; grew && path.size() < (shares_hosts ? kMostHops / 2 : kMostHops) - 1;) {
    grew = extend(false);
    grew |= extend(true);
  }
  std::vector<Hop> hops;
  for (size_t i = 0; i < path.size(); ++i) {
    hops.push_back(HopOf(network, *path[i]));
    const Network::Endpoint& entry = network.ranks[path[i]->receiver];
    const Network::Endpoint& exit = network.ranks[path[(i + 1) % path.size()]->sender];
    if (&entry != &exit && entry.host == exit.host)
      hops.push_back({entry.member->rank, exit.member->rank, Hop::kWithinHost});
  }
  return hops;
}

}  // namespace

const Call* FindHeldCall(const Job& job, const Network& network, const Blockage& blockage,
                         int rank) {
  if (!IsTransfer(blockage.pattern)) return FindHeldCollective(job, network.ranks[rank]);
  if (blockage.link >= 0) return FindHeldTransfer(job, network, network.links[blockage.link], rank);
  const Member& member = *network.ranks[rank].member;
  return LatestCallOn(job, member,
                      [&](const Call& call) { return IsSendOrRecv(call.op) && call.peer != rank; });
}

std::vector<Hop> HopsAround(const Network& network, const Blockage& blockage) {
  if (blockage.pattern == Pattern::kRing) return HopsOfRing(network, blockage);
  std::vector<const NetworkLink*> links;
  if (blockage.link >= 0) links.push_back(&network.links[blockage.link]);
  for (const int rank : blockage.ranks) {
    for (const bool outwards : {false, true}) {
      for (const NetworkLink* link : LinksOfHost(network, blockage, rank, outwards)) {
        if (links.size() < kMostHops && std::ranges::count(links, link) == 0) links.push_back(link);
      }
    }
  }
  std::vector<Hop> hops;
  hops.reserve(links.size());
  for (const NetworkLink* link : links) hops.push_back(HopOf(network, *link));
  return hops;
}

}  // namespace ncclspy
