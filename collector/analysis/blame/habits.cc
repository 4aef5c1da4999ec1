#include "collector/analysis/blame/habits.h"

#include <algorithm>
#include <functional>
#include <map>
#include <tuple>
#include <utility>
#include <vector>

#include "collector/analysis/match/comparison.h"

namespace ncclspy {
namespace {

constexpr uint64_t kLookBack = 4096;

// Counts calls from `site` among [first, last], where history or records show all of them.
std::optional<uint64_t> CountFromSite(const Job& job, const Member& member, const History& sites,
                                      uint64_t site, uint64_t first, uint64_t last) {
  if (last > sites.exact_through || (last >= first && last - first > kLookBack))
    return std::nullopt;
  uint64_t count = 0;
  for (uint64_t i = first; i <= last; ++i)
    count += SiteOf(job.ProcessOf(member), sites.At(i)) == site;
  return count;
}

struct Habit {
  const Call* call;
  uint64_t site;

  bool operator==(const Habit& other) const {
    return Agree(*call, *other.call) && (site == other.site || site == 0 || other.site == 0);
  }
};

// Latest first, from history where that reaches and else from records.
std::vector<Habit> CallsBefore(const Job& job, const Member& member, SequenceKey key,
                               uint64_t index) {
  const Process& process = job.ProcessOf(member);
  const Sequence& sequence = SequenceOrEmpty(job.MembershipOf(member), key);
  std::vector<Habit> past;
  for (uint64_t i = index - 1; i > 0 && past.size() < kLookBack; --i) {
    const Call* call = sequence.arguments().At(i);
    if (call == nullptr) break;
    past.push_back({call, SiteOf(process, sequence.sites().At(i))});
  }
  if (!past.empty()) return past;
  for (auto call = process.calls.rbegin(); call != process.calls.rend(); ++call) {
    if (call->membership == member.membership && SequenceKeyOf(*call) == key && WasIssued(*call) &&
        call->index == index - 1 - past.size()) {
      past.push_back({&*call, SiteOf(process, &*call)});
    }
  }
  return past;
}

// The latest `length` calls had also been made `distance` calls earlier. What followed then is
// what the pattern calls for now.
struct Recurrence {
  size_t length = 0;
  size_t distance = 0;
};

Recurrence LongestRecurrence(const std::vector<Habit>& past, auto same) {
  Recurrence best;
  for (size_t distance = 1; distance + best.length < past.size(); ++distance) {
    size_t length = 0;
    while (distance + length < past.size() && same(past[length], past[distance + length])) ++length;
    if (length > best.length) best = {length, distance};
  }
  return best;
}

// Whether the line has had these arguments before; empty while it may still bring new ones. It may
// have several, as DDP's has a size for each bucket, if each has come back after another. A size
// that comes from the data repeats too, once for each layer, but then stays away.
std::optional<bool> IsInRepertoire(std::vector<Habit> past, const Call& call, auto same) {
  if (past.size() < 2) return std::nullopt;
  const auto repeats = std::ranges::unique(past, same, [](const Habit& h) { return *h.call; });
  past.erase(repeats.begin(), repeats.end());
  if (past.size() == 1) return same(*past.front().call, call);
  bool is_known = false;
  while (!past.empty()) {
    const Call& sample = *past.front().call;
    if (std::erase_if(past, [&](const Habit& other) { return same(sample, *other.call); }) < 2)
      return std::nullopt;
    is_known |= same(sample, call);
  }
  return is_known;
}

// Whether the sizes of the line's earlier transfers varied with some peer, as an all-to-all's do.
bool SizesVary(const Process& process, const Call& call, uint64_t site) {
  std::map<std::pair<Op, int>, uint64_t> counts;
  const auto varies = [&](const Call& other, const Call* with_site) {
    return other.index < call.index && SiteOf(process, with_site) == site &&
           counts.try_emplace({other.op, other.peer}, other.count).first->second != other.count;
  };
  // Records may not reach back to the call, and history may not reach forward to it.
  for (const PeerTraffic& traffic : process.memberships[call.membership].peers) {
    for (const Sequence* sequence : {&traffic.sends, &traffic.receives}) {
      const std::shared_ptr<const Histories> histories = sequence->histories.Peek();
      for (const Departure& departure : histories->arguments.departures) {
        if (varies(departure.call, histories->sites.At(departure.call.index))) return true;
      }
    }
  }
  return std::ranges::any_of(process.calls.ForwardsOn(call.membership),
                             [&](const Call& other) { return varies(other, &other); });
}

}  // namespace

uint64_t CallsFromLineOf(const Process& process, const Call& call) {
  uint64_t calls = 0;
  for (const SiteCount& count : process.memberships[call.membership].site_counts) {
    if (count.stack == call.stack) calls += count.calls;
  }
  return calls;
}

std::optional<uint64_t> EarlierCallsFromSite(const Job& job, const Participant& participant,
                                             uint64_t index) {
  const Member& member = *participant.member;
  const SequenceKey key = participant.key;
  const Process& process = job.ProcessOf(member);
  const Membership& membership = job.MembershipOf(member);
  const Sequence* sequence = SequenceOf(membership, key);
  const std::optional<CallView> view = CallAt(job, member, key, index);
  if (sequence == nullptr || !view || !view->stack || view->stack->site == 0) return std::nullopt;
  const uint64_t site = view->stack->site;
  if (auto count = CountFromSite(job, member, sequence->sites(), site, 1, index - 1)) return count;

  uint64_t total = 0;
  for (const SiteCount& count : membership.site_counts) {
    if (count.stack != kNoStack && process.stacks[count.stack]->site == site) total += count.calls;
  }
  uint64_t before = 0;
  uint64_t since = 0;
  uint64_t kept_before = 0;
  for (const Call& call : process.calls.ForwardsOn(member.membership)) {
    if (SequenceKeyOf(call) != key || !WasIssued(call)) continue;
    kept_before += call.index < index;
    if (SiteOf(process, &call) == site) ++(call.index < index ? before : since);
  }
  if (total > 0 && kept_before > 0) return total - std::min(total, since);
  if (before > 0 || (kept_before > 0 && kept_before == index - 1)) return before;
  return std::nullopt;
}

std::optional<int64_t> Earliness(const Job& job, const Participant& participant, uint64_t index,
                                 uint64_t usual_site) {
  const Member& member = *participant.member;
  const SequenceKey key = participant.key;
  const std::optional<CallView> actual = CallAt(job, member, key, index);
  if (!actual || !actual->stack || actual->stack->site == usual_site) return std::nullopt;
  const std::vector<Habit> past = CallsBefore(job, member, key, index);
  std::vector<int64_t> intervals;  // The latest first.
  int64_t steps = 0;
  for (const Habit& earlier : past) {
    if (earlier.site == usual_site) ++steps;
    if (earlier.site == actual->stack->site && (steps > 0 || intervals.empty()))
      intervals.push_back(std::exchange(steps, 0));
  }
  if (past.size() == index - 1 && steps > 0) intervals.push_back(steps);
  // Of two lines that take turns, neither is the other's clock: either may be the one that is due.
  if (intervals.size() < 2 || intervals[0] == 0 || intervals[1] < 2) return std::nullopt;
  const bool is_regular = intervals.size() == 2 || intervals[1] == intervals[2];
  if (!is_regular && intervals[0] != intervals[1]) return std::nullopt;
  return intervals[1] - intervals[0];
}

std::optional<bool> HasUsualArguments(const Job& job, const Participant& participant,
                                      uint64_t index) {
  const Member& member = *participant.member;
  const SequenceKey key = participant.key;
  const std::optional<CallView> actual = CallAt(job, member, key, index);
  if (!actual) return std::nullopt;
  const uint64_t site = actual->stack ? actual->stack->site : 0;
  if (IsSendOrRecv(actual->call.op) && SizesVary(job.ProcessOf(member), actual->call, site))
    return std::nullopt;
  std::vector<Habit> same_site = CallsBefore(job, member, key, index);
  std::erase_if(same_site, [&](const Habit& earlier) {
    return actual->stack ? earlier.site != site : earlier.call->op != actual->call.op;
  });
  if (const std::optional<bool> known = IsInRepertoire(same_site, actual->call, Agree))
    return known;
  // A line whose sizes come from the data still keeps its operation, type and reduction.
  const auto agree_but_for_size = [](Call a, const Call& b) {
    a.count = kUnknownCount;
    return Agree(a, b);
  };
  if (IsInRepertoire(same_site, actual->call, agree_but_for_size) == false) return false;
  return std::nullopt;
}

std::optional<bool> KeptPattern(const Job& job, const Participant& participant, uint64_t index) {
  const Member& member = *participant.member;
  const SequenceKey key = participant.key;
  const Sequence* sequence = SequenceOf(job.MembershipOf(member), key);
  const std::optional<CallView> actual = CallAt(job, member, key, index);
  if (sequence == nullptr || !actual) return std::nullopt;

  const std::vector<Habit> past = CallsBefore(job, member, key, index);

  const Habit now{&actual->call, actual->stack ? actual->stack->site : 0};
  // Sizes that come from the data repeat by chance: of two values, some run of 5 recurs within 40
  // calls. So arguments are a pattern only over a long run. Lines are not drawn at random.
  constexpr size_t kShortestRun = 8, kLongRun = 24, kShortestRunOfLines = 3;
  const Recurrence exact = LongestRecurrence(past, std::equal_to<>());
  if (exact.length >= std::clamp(past.size() / 2, kShortestRun, kLongRun))
    return past[exact.distance - 1] == now;
  const auto same_line = [](const Habit& a, const Habit& b) { return a.site == b.site; };
  const Recurrence lines = LongestRecurrence(past, same_line);
  if (now.site == 0 || lines.length == 0 ||
      lines.length < std::min(lines.distance, kShortestRunOfLines))
    return std::nullopt;
  return same_line(past[lines.distance - 1], now);
}

bool RepeatedOutOfTurn(const Job& job, const Participant& participant, uint64_t index) {
  const Member& member = *participant.member;
  const SequenceKey key = participant.key;
  const std::optional<CallView> actual = CallAt(job, member, key, index);
  const std::optional<CallView> before = CallAt(job, member, key, index - 1);
  return actual && before && actual->stack && before->stack &&
         actual->stack->site == before->stack->site && Agree(actual->call, before->call) &&
         KeptPattern(job, participant, index) == false;
}

bool BeganStepAgain(const Job& job, const Participant& participant, uint64_t index, int length) {
  const Process& process = job.ProcessOf(*participant.member);
  const History& sites =
      SequenceOrEmpty(job.MembershipOf(*participant.member), participant.key).sites();
  const auto site_at = [&](uint64_t i) { return SiteOf(process, sites.At(i)); };
  if (index <= static_cast<uint64_t>(length)) return false;
  for (uint64_t i = index; i < index + length; ++i) {
    if (site_at(i) == 0 || site_at(i) != site_at(i - length) ||
        IsInBackwardPass(*process.StackOf(*sites.At(i))))
      return false;
  }
  return site_at(index - length - 1) != site_at(index - 1);
}

}  // namespace ncclspy
