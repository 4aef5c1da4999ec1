#include "collector/analysis/transport/standstill.h"

#include <algorithm>

#include "collector/analysis/transport/stuck_gpus.h"

namespace ncclspy {
namespace {

// Under PXN one receive is posted for several senders of a host, and completes once all have sent.
bool MayAwaitAnotherSender(const Network& network, const NetworkLink& link) {
  return IsTransfer(link.pattern) &&
         std::ranges::any_of(network.ranks[link.receiver].links, [&](int place) {
           const NetworkLink& other = network.links[place];
           const int host = network.ranks[other.sender].host;
           return other.receiver == link.receiver && other.channel == link.channel &&
                  IsTransfer(other.pattern) &&
                  (host < 0 || host == network.ranks[link.sender].host) &&
                  other.received.posted > other.received.ready && !other.is_in_flight();
         });
}

// The two ends' counters are read a moment apart.
bool HasLasted(const StillTime& still, Nanos patience) {
  return still.length() >= std::max(patience, kShortestHang) - kUsualSkew;
}

std::vector<Blockage> FindStuckLinks(const Network& network) {
  std::vector<Blockage> found;
  for (int place = 0; place < std::ssize(network.links); ++place) {
    const NetworkLink& link = network.links[place];
    if (link.has_both_ends && link.is_in_flight() && HasLasted(link.still, network.patience) &&
        network.ranks[link.sender].member != nullptr &&
        network.ranks[link.receiver].member != nullptr && !MayAwaitAnotherSender(network, link)) {
      found.push_back({.kind = Blockage::kLink,
                       .ranks = {link.sender, link.receiver},
                       .channel = link.channel,
                       .pattern = link.pattern,
                       .link = place,
                       .time = link.still.length(),
                       .is_proven = network.is_whole});
    }
  }
  return found;
}

bool HasEndsSeenApart(const Network& network) {
  return std::ranges::any_of(network.links, [&](const NetworkLink& link) {
    return link.has_both_ends && link.is_in_flight() && link.still.length() == 0 &&
           link.still_at_each_end >= std::max(network.patience, kShortestHang);
  });
}

}  // namespace

Standstill FindStandstill(const ReplayedJob& replayed, Notes& notes) {
  if (!HasTransportCounters(replayed.job())) return {};
  Standstill standstill{FindNetworks(replayed.context, CommonClocks(replayed.job()), notes)};
  for (int n = 0; n < std::ssize(standstill.networks); ++n) {
    const Network& network = standstill.networks[n];
    std::vector<Blockage> found = FindStuckLinks(network);
    if (found.empty() && HasEndsSeenApart(network)) {
      notes.gaps.emplace_back(
          "The two ends of a link were not seen at one time while both worked, so whether it is "
          "stuck is not known. "
          "If the job still hangs, collect from all nodes again.");
    }
    if (found.empty() && network.is_whole && HasLasted(network.still, network.patience))
      found = FindStuckGpus(replayed, network);
    for (Blockage& blockage : found) {
      blockage.network = n;
      standstill.blockages.push_back(std::move(blockage));
    }
  }
  return standstill;
}

}  // namespace ncclspy
