#include "collector/analysis/transport/network.h"

#include <algorithm>
#include <map>
#include <optional>
#include <tuple>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_cat.h"
#include "collector/model/queries.h"

namespace ncclspy {
namespace {

// When its connections closed, or 0.
Nanos TimeOfClosing(const Process& process, const Transport& transport) {
  return transport.ended != 0 ? transport.ended : process.ended() ? process.last_alive : 0;
}

class NetworkBuilder {
 public:
  NetworkBuilder(const Context& context, const CommonClocks& clocks, int communicator)
      : context_(context),
        job_(context.job),
        clocks_(clocks),
        network_{.communicator = communicator} {}

  std::optional<Network> Build(Notes& notes) {
    const Communicator& communicator = job_.communicators[network_.communicator];
    if (!AddRanks(communicator, notes)) return std::nullopt;
    for (const Network::Endpoint& endpoint : network_.ranks) {
      if (endpoint.member == nullptr) continue;
      const int process = endpoint.member->process;
      const StillTime working = TimeOfWorkingProxy(endpoint);
      AddEnds(endpoint, working, endpoint.transport->sends, true);
      AddEnds(endpoint, working, endpoint.transport->receives, false);
      // The counts of a rank that got through all its work and left hold for ever after.
      if (!HasLeftWhenDone(endpoint)) network_.still.Within(working);
      network_.still.NotBefore(clocks_.At(
          process, std::max(endpoint.transport->last_move(), endpoint.transport->last_launch)));
      network_.is_whole &= !endpoint.transport->is_incomplete;
      network_.patience = std::max(network_.patience, context_.PatienceWithLinks(process));
    }
    for (NetworkLink& link : network_.links) {
      // A GPU cannot have used a step that was never filled, so one end has missed some.
      const bool disagree = link.received.done > link.sent.ready;
      link.has_both_ends = link.sent.posted != 0 && link.received.posted != 0 && !disagree;
      network_.is_whole &= !disagree;
    }
    return std::move(network_);
  }

 private:
  bool AddRanks(const Communicator& communicator, Notes& notes) {
    std::optional<uint64_t> hash;
    std::map<std::string_view, int> hosts;
    int seen = 0;
    for (const Member& member : communicator.members) {
      const Membership& membership = job_.MembershipOf(member);
      if (!membership.transport || membership.size != communicator.size) continue;
      const Transport& transport = *membership.transport;
      if (context_.WentOnWithout(member.process, transport)) return false;
      if (hash.value_or(transport.hash) != transport.hash) {
        notes.gaps.push_back(absl::StrCat("The transport counters of ", Describe(communicator),
                                          " were not used, as they could not be told from those of "
                                          "another that was made at the same time."));
        return false;
      }
      hash = transport.hash;
      network_.ranks.resize(communicator.size);
      if (network_.ranks[membership.rank].member != nullptr) return false;
      // NCCL takes the hosts of one NVLink domain for one node.
      const std::string_view name =
          transport.nodes == 1 ? std::string_view() : HostForNccl(job_.ProcessOf(member));
      const int host = hosts.try_emplace(name, hosts.size()).first->second;
      network_.hosts.resize(hosts.size());
      network_.hosts[host].push_back(membership.rank);
      network_.ranks[membership.rank] = {&member, &transport, host};
      ++seen;
    }
    network_.is_whole = seen == communicator.size && seen > 0 &&
                        network_.ranks.front().transport->nodes == std::ssize(hosts);
    return seen > 0;
  }

  bool HasLeftWhenDone(const Network::Endpoint& endpoint) const {
    const Transport& transport = *endpoint.transport;
    const auto is_done = [](const LinkEnd& end) { return end.posted == end.done; };
    return TimeOfClosing(job_.ProcessOf(*endpoint.member), transport) != 0 &&
           !transport.has_running_kernel() && !transport.has_queued_kernel() &&
           std::ranges::all_of(transport.sends, is_done) &&
           std::ranges::all_of(transport.receives, is_done);
  }

  // A proxy stops at its first error, and every link that it serves then looks stuck. A peer that
  // closes a connection in use brings one about, whether or not the job ever asks for errors.
  StillTime TimeOfWorkingProxy(const Network::Endpoint& endpoint) const {
    constexpr int kInvalidArgument = 4, kInvalidUsage = 5;
    const Member& member = *endpoint.member;
    const Nanos last_poll = job_.MembershipOf(member).last_poll;
    StillTime time;
    time.NotAfter(clocks_.At(member.process, endpoint.transport->watched_until));
    for (const NcclError& error : job_.ProcessOf(member).errors) {
      if (error.membership == member.membership && error.result != kInvalidArgument &&
          error.result != kInvalidUsage)
        time.NotAfter(clocks_.At(member.process, error.time));
    }
    const auto until_closed = [&](const LinkEnd& end) {
      const Network::Endpoint& peer = network_.ranks[end.peer];
      const Nanos closed =
          peer.member != nullptr ? TimeOfClosing(job_.ProcessOf(*peer.member), *peer.transport) : 0;
      if (closed != 0) time.NotAfter(clocks_.At(peer.member->process, closed));
      // A peer that was not seen may have died, unless polls have gone on finding no error.
      if (peer.member == nullptr)
        time.NotAfter(clocks_.At(member.process, last_poll != 0 ? last_poll + kPollGap : 0));
    };
    for (const LinkEnd& end : endpoint.transport->sends) {
      if (end.posted > end.done) until_closed(end);
    }
    for (const LinkEnd& end : endpoint.transport->receives) {
      if (end.posted > end.ready) until_closed(end);
    }
    return time;
  }

  void AddEnds(const Network::Endpoint& recorder, StillTime still, const std::vector<LinkEnd>& ends,
               bool are_sends) {
    if (ends.empty()) return;
    // A slow adapter may serve one connection for long while another waits, so all must be still.
    const Nanos moved = std::ranges::max(ends, {}, &LinkEnd::moved).moved;
    still.NotBefore(clocks_.At(recorder.member->process, moved));
    for (const LinkEnd& end : ends) {
      NetworkLink& link =
          are_sends ? LinkBetween(end.rank, end.peer, end) : LinkBetween(end.peer, end.rank, end);
      (are_sends ? link.sent : link.received) = end;
      link.still.Within(still);
      link.still_at_each_end =
          std::min(link.still_at_each_end, recorder.transport->watched_until - moved);
    }
  }

  NetworkLink& LinkBetween(int sender, int receiver, const LinkEnd& end) {
    const auto [place, is_new] = places_.try_emplace(
        std::tuple(sender, receiver, end.channel, end.pattern), network_.links.size());
    if (is_new) {
      network_.links.push_back({sender, receiver, end.channel, end.pattern});
      network_.ranks[sender].links.push_back(place->second);
      if (receiver != sender) network_.ranks[receiver].links.push_back(place->second);
    }
    return network_.links[place->second];
  }

  const Context& context_;
  const Job& job_;
  const CommonClocks& clocks_;
  Network network_;
  absl::flat_hash_map<std::tuple<int, int, uint8_t, Pattern>, int> places_;
};

}  // namespace

std::vector<Network> FindNetworks(const Context& context, const CommonClocks& clocks,
                                  Notes& notes) {
  std::vector<Network> networks;
  for (int c = 0; c < std::ssize(context.job.communicators); ++c) {
    if (auto network = NetworkBuilder(context, clocks, c).Build(notes))
      networks.push_back(std::move(*network));
  }
  return networks;
}

}  // namespace ncclspy
