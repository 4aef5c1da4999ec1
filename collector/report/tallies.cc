#include "collector/report/tallies.h"

#include <algorithm>
#include <functional>
#include <map>
#include <string_view>
#include <tuple>
#include <unordered_map>
#include <unordered_set>

#include "collector/model/call_path.h"
#include "collector/model/wording.h"
#include "collector/report/selection.h"

namespace ncclspy {
namespace {

void SortRanks(std::vector<int>& ranks) {
  std::ranges::sort(ranks);
  ranks.erase(std::unique(ranks.begin(), ranks.end()), ranks.end());
}

// Calls by rank, for one site.
using CallsByRank = std::map<int, uint64_t>;

void FoldIntoShares(const CallsByRank& calls_by_rank, SiteTally& tally) {
  std::map<uint64_t, std::vector<int>> ranks_by_calls;
  for (const auto& [rank, calls] : calls_by_rank) {
    ranks_by_calls[calls].push_back(rank);
    tally.calls += calls;
  }
  for (auto& [calls, ranks] : ranks_by_calls) tally.shares.push_back({std::move(ranks), calls});
}

}  // namespace

void CountSpan::Include(uint64_t count) {
  least = std::min(least, count);
  most = std::max(most, count);
}

std::string FormatSpan(const CountSpan& span) {
  if (span.least >= span.most) return FormatCount(span.most);
  return FormatCount(span.least) + " to " + FormatCount(span.most);
}

PeerTotals TotalTraffic(const Membership& membership) {
  PeerTotals totals;
  for (const PeerTraffic& traffic : membership.peers) {
    totals.sends += traffic.sends.issued;
    totals.receives += traffic.receives.issued;
  }
  return totals;
}

std::vector<CommunicatorTally> TallyCommunicators(const Job& job) {
  // Folding hides names, so it is kept for jobs whose communicators would not fit a page.
  constexpr size_t kMostUnfolded = 8;
  const bool fold = job.communicators.size() > kMostUnfolded;
  std::vector<CommunicatorTally> tallies;
  std::map<std::tuple<int, uint64_t, uint64_t, uint64_t, uint64_t>, size_t> position_of_alike;
  for (size_t i = 0; i < job.communicators.size(); ++i) {
    const Communicator& communicator = job.communicators[i];
    if (communicator.backend == Backend::kStore) continue;
    CommunicatorTally tally = {.communicator = static_cast<int>(i)};
    for (const Member& member : communicator.members) {
      const Membership& membership = job.MembershipOf(member);
      const PeerTotals traffic = TotalTraffic(membership);
      tally.ranks.push_back(member.rank);
      tally.collectives.Include(membership.collectives.issued);
      tally.sends.Include(traffic.sends);
      tally.receives.Include(traffic.receives);
    }
    const auto [alike, is_first] = position_of_alike.try_emplace(
        {communicator.size, tally.collectives.least, tally.collectives.most, tally.sends.most,
         tally.receives.most},
        tallies.size());
    if (is_first || !fold) {
      tallies.push_back(std::move(tally));
      continue;
    }
    CommunicatorTally& first = tallies[alike->second];
    ++first.alike;
    first.ranks.insert(first.ranks.end(), tally.ranks.begin(), tally.ranks.end());
    first.sends.Include(tally.sends.least);
    first.receives.Include(tally.receives.least);
  }
  for (CommunicatorTally& tally : tallies) SortRanks(tally.ranks);
  std::ranges::stable_sort(tallies, std::greater(), [](const CommunicatorTally& tally) {
    return tally.collectives.most + tally.sends.most + tally.receives.most;
  });
  return tallies;
}

std::vector<SiteTally> TallySites(const Job& job) {
  std::vector<SiteTally> tallies;
  std::vector<CallsByRank> calls;
  std::unordered_map<uint64_t, size_t> position_of_site;
  for (const Communicator& communicator : job.communicators) {
    for (const Member& member : communicator.members) {
      const Process& process = job.ProcessOf(member);
      for (const SiteCount& count : job.MembershipOf(member).site_counts) {
        if (count.stack >= process.stacks.size() || count.calls == 0) continue;
        const Stack* stack = process.stacks[count.stack].get();
        const auto [site, is_new] = position_of_site.try_emplace(SiteKey(stack), tallies.size());
        if (is_new) {
          tallies.push_back({.stack = stack});
          calls.emplace_back();
        }
        CallsByRank& by_rank = calls[site->second];
        by_rank.try_emplace(by_rank.end(), member.rank)->second += count.calls;
      }
    }
  }
  for (size_t i = 0; i < tallies.size(); ++i) FoldIntoShares(calls[i], tallies[i]);
  std::ranges::stable_sort(tallies, std::greater(), &SiteTally::calls);
  return tallies;
}

std::vector<SiteTally> ListSites(const Job& job, size_t described, size_t columns) {
  const std::vector<SiteTally> tallies = TallySites(job);
  std::vector<const Stack*> stacks;
  for (const SiteTally& tally : FirstOf(tallies, described)) stacks.push_back(tally.stack);
  const std::vector<std::string> descriptions = DescribeSitesApart(stacks, columns);
  std::vector<SiteTally> list;
  std::vector<CallsByRank> calls;
  for (size_t i = 0; i < stacks.size(); ++i) {
    const size_t at =
        std::ranges::find(list, descriptions[i], &SiteTally::description) - list.begin();
    if (at == list.size()) {
      list.push_back({.stack = stacks[i], .description = descriptions[i]});
      calls.emplace_back();
    }
    for (const SiteTally::Share& share : tallies[i].shares) {
      for (const int rank : share.ranks) calls[at][rank] += share.calls;
    }
  }
  for (size_t i = 0; i < list.size(); ++i) FoldIntoShares(calls[i], list[i]);
  std::ranges::stable_sort(list, std::greater(), &SiteTally::calls);
  for (size_t i = stacks.size(); i < tallies.size(); ++i) {
    list.push_back(tallies[i]);
    list.back().description = DescribeSite(*tallies[i].stack);
  }
  return list;
}

std::vector<int> SiteTally::Ranks() const {
  std::vector<int> ranks;
  for (const Share& share : shares)
    ranks.insert(ranks.end(), share.ranks.begin(), share.ranks.end());
  SortRanks(ranks);
  return ranks;
}

uint64_t SiteKey(const Stack* stack) {
  return stack != nullptr && stack->site != 0 ? stack->site : reinterpret_cast<uintptr_t>(stack);
}

size_t CountHosts(const Job& job) {
  std::unordered_set<std::string_view> hosts;
  for (const Process& process : job.processes) {
    if (!process.host.empty()) hosts.insert(process.host);
  }
  return hosts.size();
}

}  // namespace ncclspy
