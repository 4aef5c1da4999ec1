#include "collector/operate/watch/rank_table.h"

#include <algorithm>
#include <tuple>

#include "absl/strings/str_cat.h"
#include "collector/model/wording.h"
#include "collector/operate/activity.h"

namespace ncclspy {
namespace {

constexpr Nanos kActiveWithin = 2 * kSecond;

bool IsAmong(int rank, const std::vector<int>& ranks) {
  return std::ranges::binary_search(ranks, rank);
}

std::string StateOfRank(int rank, const Process& process, const Verdict& verdict) {
  if (process.liveness == Liveness::kExited) {
    return absl::StrCat("exited ", process.exit_status.value_or(0));
  }
  if (process.liveness != Liveness::kAlive) return Name(process.liveness);
  const Nanos silence = SilenceOf(process);
  if (silence < kActiveWithin) return "active";
  const Call* latest = LatestCall(process);
  const bool waits = std::ranges::any_of(
      verdict.waits, [&](const Wait& wait) { return IsAmong(rank, wait.waiting); });
  const bool in_call = latest != nullptr && latest->outcome == Outcome::kInCall;
  const Nanos seconds = silence / kSecond;
  return absl::StrCat(in_call ? "in call "
                      : waits ? "waiting "
                              : "quiet ",
                      seconds < 120 ? absl::StrCat(seconds, " s") : FormatDuration(silence));
}

std::string LatestSiteOn(const Process& process, int membership) {
  const CallList::Scan call = process.calls.BackwardsOn(membership);
  if (call == std::default_sentinel) return "";
  const Stack* stack = process.StackOf(*call);
  const Frame* frame = stack != nullptr ? UserFrame(*stack) : nullptr;
  if (frame == nullptr) return Name(call->op);
  // The line comes first, since a narrow terminal cuts off the end.
  return absl::StrCat(stack->python_is_earlier ? "after " : "", FormatLocation(*frame), " ",
                      Name(call->op));
}

std::vector<const Communicator*> InOrderOfInterest(const DiagnosedJob& diagnosed) {
  const Job& job = diagnosed.job;
  const auto& divergence = diagnosed.diagnosis.verdict.first_divergence;
  std::vector<const Communicator*> order;
  order.reserve(job.communicators.size());
  for (const Communicator& communicator : job.communicators) order.push_back(&communicator);
  std::ranges::stable_sort(order, {}, [&](const Communicator* communicator) {
    const bool diverges =
        divergence && communicator == &job.communicators[divergence->communicator];
    const bool ended = std::ranges::all_of(
        communicator->members, [&](const Member& m) { return job.MembershipOf(m).ended != 0; });
    return std::pair(!diverges, ended);
  });
  return order;
}

}  // namespace

std::vector<CommunicatorRows> RankTableMaker::Make(const DiagnosedJob& diagnosed) {
  const Job& job = diagnosed.job;
  const Verdict& verdict = diagnosed.diagnosis.verdict;
  const std::optional<Slowdown>& slowdown = diagnosed.diagnosis.slowdown;
  std::map<std::string, Reading> readings;
  std::vector<CommunicatorRows> table;
  for (const Communicator* communicator : InOrderOfInterest(diagnosed)) {
    uint64_t furthest = 0;
    for (const Member& member : communicator->members) {
      furthest = std::max(furthest, job.MembershipOf(member).collectives.issued);
    }
    const size_t here = communicator->members.size();
    const size_t size = std::max<size_t>(communicator->size, here);
    CommunicatorRows rows{absl::StrCat(communicator->name, " (", Counted(size, "rank"),
                                       here < size ? absl::StrCat(", ", here, " here") : "", ")")};
    for (const Member& member : communicator->members) {
      const Process& process = job.ProcessOf(member);
      const Membership& membership = job.MembershipOf(member);
      RankRow row{.ranks = {member.rank},
                  .calls = CallsOn(membership),
                  .lag = furthest - membership.collectives.issued,
                  .state = StateOfRank(member.rank, process, verdict),
                  .site = LatestSiteOn(process, member.membership),
                  .is_culprit = IsAmong(member.rank, verdict.culprits),
                  .wait_share = RecentWaitShare(*process.timing.Peek()),
                  .is_slow = slowdown && slowdown->pattern != Slowdown::kSlowLink &&
                             IsAmong(member.rank, slowdown->ranks)};
      const std::string key = absl::StrCat(process.path, " ", membership.id, " ", membership.rank);
      if (const auto old = previous_.find(key);
          old != previous_.end() && process.sampled > old->second.time) {
        row.rate = static_cast<double>(row.calls - std::min(row.calls, old->second.calls)) /
                   ToSeconds(process.sampled - old->second.time);
      }
      readings[key] = {row.calls, process.sampled};
      rows.rows.push_back(std::move(row));
    }
    std::ranges::sort(rows.rows, {}, &RankRow::ranks);
    table.push_back(std::move(rows));
  }
  previous_ = std::move(readings);
  return table;
}

void FoldEqualRows(CommunicatorRows& communicator) {
  const auto shown = [](const RankRow& row) {
    return std::tie(row.calls, row.lag, row.state, row.site, row.is_culprit, row.is_slow);
  };
  std::vector<RankRow> folded;
  for (RankRow& row : communicator.rows) {
    const auto equal = std::ranges::find(folded, shown(row), shown);
    if (equal == folded.end()) {
      folded.push_back(std::move(row));
    } else {
      equal->ranks.insert(equal->ranks.end(), row.ranks.begin(), row.ranks.end());
    }
  }
  communicator.rows = std::move(folded);
}

}  // namespace ncclspy
