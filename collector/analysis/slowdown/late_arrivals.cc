#include "collector/analysis/slowdown/late_arrivals.h"

#include <algorithm>
#include <map>
#include <string>

#include "absl/strings/str_cat.h"
#include "collector/analysis/join/clocks.h"
#include "collector/analysis/slowdown/statistics.h"
#include "collector/analysis/thresholds.h"
#include "collector/model/queries.h"
#include "collector/model/wording.h"

namespace ncclspy {
namespace {

constexpr size_t kFewestArrivals = 8;
constexpr size_t kMostStragglers = 3;

// Whether the call's site comes round in every step of the job. A checkpoint instead makes a burst
// of calls, in which the rank that writes is rightly last. So at the pace at which the site recurs
// while it is in use, its calls must span at least half of the process's collectives.
bool IsInMainLoop(const Process& process, const Call& call) {
  const uint64_t site = SiteOf(process, &call);
  std::vector<size_t> positions;  // Of the site's calls, among the latest collectives.
  size_t latest = 0;
  for (size_t i = process.calls.size() - std::min(process.calls.size(), kLatestCalls);
       i < process.calls.size(); ++i) {
    const Call& other = process.calls[i];
    if (!IsCollective(other.op)) continue;
    if (other.membership == call.membership && SiteOf(process, &other) == site)
      positions.push_back(latest);
    ++latest;
  }
  size_t gaps = 0;
  size_t spanned = 0;
  for (size_t i = 1; i < positions.size(); ++i) {
    const size_t gap = positions[i] - positions[i - 1];
    if (gap * (kFewestArrivals - 1) > latest) continue;  // A break between bursts.
    ++gaps;
    spanned += gap;
  }
  if (gaps == 0) return false;

  // One burst can fill the latest calls, so the whole run decides, where it was counted.
  uint64_t from_site = 0;
  for (const SiteCount& count : process.memberships[call.membership].site_counts) {
    if (count.stack != kNoStack && process.stacks[count.stack]->site == site)
      from_site += count.calls;
  }
  if (from_site < positions.size()) return 2 * spanned >= latest;
  uint64_t issued = 0;
  for (const Membership& membership : process.memberships) issued += membership.collectives.issued;
  return 2 * from_site * spanned >= issued * gaps;
}

struct Straggler {
  const Member* member = nullptr;
  Call call;
  Nanos late = 0;
  size_t times = 0;
  size_t out_of = 0;
};

// Members that share a clock; the worst call site of the one that is steadily last.
std::optional<Straggler> StragglerAmong(const Job& job, const std::vector<const Member*>& members) {
  struct Arrivals {
    size_t count = 0;
    const Member* last = nullptr;
    const Call* call = nullptr;
    Nanos runner_up = 0;
  };
  std::map<uint64_t, Arrivals> by_index;
  std::vector<std::vector<Call>> latest;
  for (const Member* member : members) {
    for (const Call& own : latest.emplace_back(LatestCollectives(job, *member))) {
      const Call* call = &own;
      Arrivals& arrivals = by_index[call->index];
      ++arrivals.count;
      if (arrivals.call != nullptr && call->entered <= arrivals.call->entered) {
        arrivals.runner_up = std::max(arrivals.runner_up, call->entered);
      } else {
        arrivals = {arrivals.count, member, call,
                    arrivals.call != nullptr ? arrivals.call->entered : 0};
      }
    }
  }
  std::map<uint64_t, std::vector<const Arrivals*>> by_site;
  for (const auto& [index, arrivals] : by_index) {
    if (arrivals.count == members.size())
      by_site[SiteOf(job.ProcessOf(*arrivals.last), arrivals.call)].push_back(&arrivals);
  }
  std::optional<Straggler> worst;
  for (const auto& [site, rounds] : by_site) {
    if (rounds.size() < kFewestArrivals) continue;
    std::map<const Member*, std::vector<double>> lateness;
    for (const Arrivals* round : rounds)
      lateness[round->last].push_back(ToSeconds(round->call->entered - round->runner_up));
    for (const auto& [member, late] : lateness) {
      const Nanos typical = FromSeconds(MidMedian(late));
      if (late.size() * 10 < rounds.size() * 8 ||
          typical < std::max(kLeastLateness, worst ? worst->late : 0) ||
          ChanceOfBeingLast(1, members.size(), late.size(), rounds.size()) > kMostChance)
        continue;
      const Call* call = (*std::ranges::find(rounds, member, &Arrivals::last))->call;
      if (IsInMainLoop(job.ProcessOf(*member), *call))
        worst = {member, *call, typical, late.size(), rounds.size()};
    }
  }
  return worst;
}

}  // namespace

void WarnOfLateArrivals(const Job& job, Notes& notes) {
  std::map<int, std::pair<Straggler, const Communicator*>> by_rank;
  for (const Communicator& communicator : job.communicators) {
    std::map<std::string, std::vector<const Member*>> by_clock;
    for (const Member& member : communicator.members)
      by_clock[job.ProcessOf(member).clock].push_back(&member);
    for (const auto& [clock, members] : by_clock) {
      if (clock.empty() || members.size() < 2) continue;
      const std::optional<Straggler> straggler = StragglerAmong(job, members);
      if (straggler && straggler->late > by_rank[straggler->member->rank].first.late) {
        by_rank[straggler->member->rank] = {*straggler, &communicator};
      }
    }
  }
  std::vector<std::pair<Straggler, const Communicator*>> worst;
  worst.reserve(by_rank.size());
  for (const auto& [rank, found] : by_rank) worst.push_back(found);
  std::ranges::stable_sort(worst, std::greater<>(),
                           [](const auto& found) { return found.first.late; });
  if (worst.size() > kMostStragglers) {
    worst.resize(kMostStragglers);
    notes.gaps.push_back(
        absl::StrCat("Only the worst ", kMostStragglers, " stragglers are listed."));
  }
  for (const auto& [straggler, communicator] : worst) {
    notes.Warn(
        Code::kStraggler,
        absl::StrCat("Rank ", straggler.member->rank, " arrives last, typically by ",
                     FormatDuration(straggler.late), ", in ", straggler.times, " of the latest ",
                     straggler.out_of, " ", Name(straggler.call.op), " calls",
                     AtSite(ViewOf(job, straggler.member->process, straggler.call)), " on ",
                     Describe(*communicator), "."),
        {straggler.member->rank});
  }
}

}  // namespace ncclspy
