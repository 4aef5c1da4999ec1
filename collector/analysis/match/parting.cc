#include "collector/analysis/match/parting.h"

#include <algorithm>
#include <set>

#include "absl/strings/str_cat.h"
#include "collector/analysis/match/comparison.h"

namespace ncclspy {
namespace {

constexpr uint64_t kLongestBlock = 4096;
// Ranks that stay in step for this many calls after a difference were not thrown by it.
constexpr uint64_t kBackInStep = 256;

struct Lines {
  const Process& process;
  const Sequence& sequence;
  int rank;

  uint64_t At(uint64_t index) const { return SiteOf(process, sequence.sites().At(index)); }
  bool Uses(uint64_t site) const {
    return std::ranges::any_of(sequence.sites().departures, [&](const Departure& d) {
      return SiteOf(process, &d.call) == site;
    });
  }
  bool IsRootAt(uint64_t index) const {
    const Call* call = sequence.arguments().At(index);
    return call != nullptr && HasRoot(call->op) && call->peer == rank;
  }
};

Lines LinesOf(const Job& job, const CallGroup& group) {
  const Membership& membership = job.MembershipOf(*group.front()->member);
  return {job.ProcessOf(*group.front()->member), membership.collectives, membership.rank};
}

}  // namespace

std::optional<uint64_t> FindParting(const Job& job, const std::vector<CallGroup>& groups,
                                    uint64_t index, Notes& notes) {
  if (groups.size() != 2 || groups[0].front()->key.kind != SequenceKey::kCollectives)
    return std::nullopt;
  const Lines a = LinesOf(job, groups[0]);
  const Lines b = LinesOf(job, groups[1]);
  std::set<std::pair<uint64_t, uint64_t>> harmless;  // Different lines that reach one collective.
  const auto next_difference = [&](uint64_t from) {
    return FirstDifference(a.sequence.sites(), b.sequence.sites(), from, index - 1, 0,
                           [&](const Call& x, const Call& y) {
                             const uint64_t site_a = SiteOf(a.process, &x),
                                            site_b = SiteOf(b.process, &y);
                             return site_a == site_b || site_a == 0 || site_b == 0 ||
                                    harmless.contains(std::minmax(site_a, site_b));
                           });
  };
  std::optional<uint64_t> at = next_difference(1);
  for (int pairs = 0; at && pairs < kMostPairsOfLines; ++pairs) {
    harmless.insert(std::minmax({a.At(*at), b.At(*at)}));
    const std::optional<uint64_t> next = next_difference(*at + 1);
    // Rank 0's barrier after saving is a line of its own. A line that the other rank uses too is
    // not.
    const bool is_shared =
        (b.Uses(a.At(*at)) || a.Uses(b.At(*at))) && !a.IsRootAt(*at) && !b.IsRootAt(*at);
    if (is_shared && index - *at <= kLongestBlock && next.value_or(index) - *at <= kBackInStep)
      return at;
    at = next;
  }
  if (at) {
    notes.gaps.push_back(
        absl::StrCat("The ranks may have parted earlier: the search stopped after ",
                     kMostPairsOfLines, " pairs of lines that differ."));
  }
  return std::nullopt;
}

}  // namespace ncclspy
