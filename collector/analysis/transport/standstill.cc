#include "collector/analysis/transport/standstill.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "collector/analysis/transport/blind_spots.h"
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

// The links that hold data and have, or have not, stood still for long enough to be stuck.
std::vector<Blockage> FindLinksWithData(const Network& network, bool have_lasted) {
  std::vector<Blockage> found;
  for (int place = 0; place < std::ssize(network.links); ++place) {
    const NetworkLink& link = network.links[place];
    if (link.has_both_ends && link.is_in_flight() &&
        HasLasted(link.still, network.patience) == have_lasted &&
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

// A link that looks stuck from each end, but not at one time at which both are known to have
// worked.
void NoteDoubtfulLink(const Network& network, Notes& notes) {
  for (const NetworkLink& link : network.links) {
    const Member* sender = network.ranks[link.sender].member;
    const Member* receiver = network.ranks[link.receiver].member;
    if (sender == nullptr || receiver == nullptr || !link.has_both_ends || !link.is_in_flight() ||
        link.still.length() != 0 ||
        link.still_at_each_end < std::max(network.patience, kShortestHang))
      continue;
    notes.gaps.push_back(absl::StrCat(
        "Data from rank ", sender->rank, " has not reached rank ", receiver->rank,
        ", but they were not seen at one time, or the end of another rank may have stopped their "
        "transfers. If the job still hangs, collect from all nodes again."));
    return;
  }
}

std::vector<Blockage> WithoutBlindSpots(const Job& job, const Network& network,
                                        std::vector<Blockage> found, Notes& notes) {
  std::erase_if(found, [&](const Blockage& blockage) {
    return std::ranges::any_of(blockage.ranks, [&](int rank) {
      const char* blind_spot = BlindSpotOfGpu(job, network.ranks[rank]);
      if (blind_spot != nullptr) notes.gaps.emplace_back(blind_spot);
      return blind_spot != nullptr;
    });
  });
  return found;
}

void AppendFromNetwork(int network, std::vector<Blockage> found, std::vector<Blockage>& all) {
  for (Blockage& blockage : found) {
    blockage.network = network;
    all.push_back(std::move(blockage));
  }
}

}  // namespace

Standstill FindStandstill(const ReplayedJob& replayed, Notes& notes) {
  if (!HasTransportCounters(replayed.job())) return {};
  Standstill standstill{FindNetworks(replayed.context, CommonClocks(replayed.job()), notes)};
  for (int n = 0; n < std::ssize(standstill.networks); ++n) {
    const Network& network = standstill.networks[n];
    std::vector<Blockage> stuck = FindLinksWithData(network, /*have_lasted=*/true);
    if (!stuck.empty()) {
      AppendFromNetwork(n, std::move(stuck), standstill.blockages);
      // Only now, since a healthy job has many links with data and each is costly to check.
      AppendFromNetwork(n, FindLinksWithData(network, /*have_lasted=*/false),
                        standstill.undecided_links);
      continue;
    }
    NoteDoubtfulLink(network, notes);
    if (network.is_whole && HasLasted(network.still, network.patience)) {
      std::vector<Blockage> gpus =
          WithoutBlindSpots(replayed.job(), network, FindStuckGpus(replayed, network), notes);
      AppendFromNetwork(n, std::move(gpus), standstill.blockages);
    }
  }
  return standstill;
}

}  // namespace ncclspy
