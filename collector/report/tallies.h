#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "collector/model/job.h"
#include "collector/model/stack.h"

// Counts of a job's calls, added up for display.
namespace ncclspy {

// The least and the most of a count, over ranks.
struct CountSpan {
  uint64_t least = UINT64_MAX;
  uint64_t most = 0;

  void Include(uint64_t count);
};
// "1,200", or "1,199 to 1,200" where ranks differ.
std::string FormatSpan(const CountSpan& span);

struct PeerTotals {
  uint64_t sends = 0;
  uint64_t receives = 0;
};
PeerTotals TotalTraffic(const Membership& membership);

// Communicators of equal size and counts, of which a large job has thousands.
struct CommunicatorTally {
  int communicator = 0;  // The first of them.
  size_t alike = 1;
  std::vector<int> ranks;
  CountSpan collectives;
  CountSpan sends;
  CountSpan receives;
};
// The busiest come first.
std::vector<CommunicatorTally> TallyCommunicators(const Job& job);

struct SiteTally {
  struct Share {
    std::vector<int> ranks;
    uint64_t calls = 0;  // Of each of these ranks.
  };
  const Stack* stack = nullptr;
  uint64_t calls = 0;         // Of all ranks together.
  std::vector<Share> shares;  // By ascending calls. Ranks that never called from here have none.

  std::string description;  // Only from ListSites.

  std::vector<int> Ranks() const;
  CountSpan CallsPerRank() const { return {shares.front().calls, shares.back().calls}; }
};
// The busiest come first.
std::vector<SiteTally> TallySites(const Job& job);

// The same for a list that people read. The busiest `described` get descriptions that tell them
// apart within `columns`, and those that still read alike are added up.
std::vector<SiteTally> ListSites(const Job& job, size_t described, size_t columns);

// Equal for stacks of one call site. Stacks without a site are equal where readers shared them.
uint64_t SiteKey(const Stack* stack);

size_t CountHosts(const Job& job);

}  // namespace ncclspy
