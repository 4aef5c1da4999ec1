#include "collector/analysis/slowdown/describe.h"

#include <algorithm>
#include <map>
#include <set>

#include "absl/strings/str_cat.h"
#include "collector/analysis/slowdown/extra_work.h"
#include "collector/analysis/slowdown/statistics.h"
#include "collector/analysis/slowdown/stretches.h"
#include "collector/model/queries.h"
#include "collector/model/wording.h"

namespace ncclspy {
namespace {

constexpr double kWorthTelling = 0.01;

std::string InSeconds(double seconds) {
  constexpr double kLongest = 1e9;  // A corrupt file may hold more than Nanos can.
  return FormatDuration(FromSeconds(std::min(seconds, kLongest)));
}

std::string UserLineOf(const StackRef& stack) { return UserLine(stack.get(), "an unknown line"); }

std::string Between(const CodeStretch& stretch) {
  const std::string from = UserLineOf(stretch.from);
  const std::string to = UserLineOf(stretch.to);
  return from == to ? absl::StrCat("between one call at ", to, " and the next")
                    : absl::StrCat("between ", from, " and ", to);
}

// One rank on a host of its own says nothing about the host.
std::vector<std::string> WhollySlowHosts(const StepTable& table, const Loss& loss) {
  std::map<std::string, std::pair<size_t, size_t>> slow_of_all;
  for (const StepTable::Row& row : table.rows) ++slow_of_all[HostForNccl(*row.process)].second;
  for (const size_t row : loss.slow_rows)
    ++slow_of_all[HostForNccl(*table.rows[row].process)].first;
  std::set<std::string> hosts;
  for (const size_t row : loss.slow_rows) {
    const Process& process = *table.rows[row].process;
    const auto [slow, all] = slow_of_all[HostForNccl(process)];
    if (slow == all && all > 1) hosts.insert(process.host);
  }
  return {hosts.begin(), hosts.end()};
}

// The split of the run after which steps are most consistently the longer by what is lost.
std::optional<uint64_t> FindOnset(const std::vector<Period>& periods, const Loss& loss) {
  constexpr uint64_t kFewestStepsBefore = 8;
  std::vector<double> durations;
  for (const Period& period : std::span(periods).last(loss.steps))
    durations.push_back(period.duration);
  const double half = loss.saved / static_cast<double>(periods.back().steps) / 2;
  const double divide = LowerMedian(durations) - half;
  double faster = 0;  // Steps so far that were, less those that were not.
  double most = 0;
  std::optional<uint64_t> onset;
  for (size_t i = 0; i + 1 < periods.size(); ++i) {
    faster += static_cast<double>(periods[i].steps) *
              std::clamp((divide - periods[i].duration) / half, -1.0, 1.0);
    if (faster <= most) continue;
    most = faster;
    onset = periods[i + 1].first;
  }
  return 4 * most >= 3 * kFewestStepsBefore ? onset : std::nullopt;
}

// ' at train.py:44, on communicator "dp" (4 ranks)'.
std::string PlaceOfWait(const Job& job, const StepTable::Row& row, const SiteTimes& site) {
  if (site.membership == kNoMembership || site.stack == kNoStack) return "";
  return absl::StrCat(" in ", Name(site.op), " at ", UserLineOf(row.process->stacks[site.stack]),
                      ", on ", Describe(job.communicators[row.CommunicatorOf(site)]));
}

// Names the ranks that meet the slowest in every step, and those that only wait for these.
void TellWhoWaits(const Job& job, const StepTable& table, const Loss& loss, Slowdown& slowdown) {
  const StepTable::Row& waiting = table.rows[loss.usual_rows.front()];
  const SiteTimes* site = SiteOfLongestWait(waiting);
  const std::string place = site != nullptr ? PlaceOfWait(job, waiting, *site) : "";
  if (!place.empty())
    slowdown.reasons.push_back(absl::StrCat("Rank ", waiting.rank, " waits longest", place, "."));

  std::set<int> met(slowdown.ranks.begin(), slowdown.ranks.end());
  std::set<int> counted;
  for (const size_t slow : loss.slow_rows) {
    const StepTable::Row& row = table.rows[slow];
    for (const SiteTimes& own : row.times->sites) {
      if (own.recent.empty() || own.membership == kNoMembership) continue;
      const int index = row.CommunicatorOf(own);
      const Communicator& communicator = job.communicators[index];
      if (!IsCollective(own.op)) {
        for (const PeerTraffic& peer : row.process->memberships[own.membership].peers)
          met.insert(GlobalRank(job, communicator, peer.peer));
      } else if (counted.insert(index).second) {
        for (const Member& member : communicator.members) met.insert(member.rank);
      }
    }
  }
  std::vector<int> others;
  for (const StepTable::Row& row : table.rows) {
    if (!met.contains(row.rank)) others.push_back(row.rank);
  }
  if (!others.empty() && met.size() > slowdown.ranks.size()) {
    slowdown.reasons.push_back(absl::StrCat(RanksThat(others, "waits", "wait"),
                                            " through other ranks, which are late only for that."));
  }
}

std::string DescribeLink(const Job& job, const StepTable& table, const Loss& loss) {
  std::string subject = "Communication";
  if (loss.slow_rows.size() == 2) {
    const auto end = [&](size_t i) {
      const StepTable::Row& row = table.rows[loss.slow_rows[i]];
      return absl::StrCat("rank ", row.rank, " (host ", row.process->host, ")");
    };
    subject = absl::StrCat("The link from ", end(0), " to ", end(1), " is slow: communication");
  } else if (loss.communicator >= 0) {
    const Communicator& communicator = job.communicators[loss.communicator];
    subject = absl::StrCat("The network under ", Describe(communicator), ", of ",
                           FormatRanks(RanksOf(communicator)), ", is slow: communication");
  }
  constexpr const char* kYardsticks[] = {"it used to take ",
                                         "at the pace of like communicators it would take ",
                                         "at the pace of the other links it would take "};
  return absl::StrCat(subject, " takes ", InSeconds(loss.slow_time),
                      " a step even on the rank that waits least, where ",
                      kYardsticks[loss.yardstick], InSeconds(loss.usual_time));
}

std::string DescribeUnevenWork(const Loss& loss, const std::optional<CodeStretch>& stretch) {
  return absl::StrCat("A different rank is last in each step: it works for ",
                      InSeconds(loss.slow_time), " where a typical one works for ",
                      InSeconds(loss.usual_time),
                      stretch ? ", most of it " + Between(*stretch) : "");
}

std::string DescribeBasis(const Slowdown& slowdown) {
  constexpr const char* kSteps[] = {"turns of the busiest call site", "backward passes",
                                    "optimizer steps"};
  const bool is_by_host = slowdown.timed_by == TimedBy::kHost;
  return absl::StrCat(
      "This is by ", is_by_host ? "host" : "GPU", " times over ",
      kSteps[static_cast<int>(slowdown.counted_by)], " ", FormatCount(slowdown.first_step), " to ",
      FormatCount(slowdown.last_step), ", of ", InSeconds(slowdown.step_seconds), " each.",
      is_by_host ? " Hosts run ahead of their GPUs, so these cannot show a slow GPU or link; "
                   "NCCLSPY_GPU_PROGRESS=1 can."
                 : "");
}

}  // namespace

std::string DescribeExtraWork(const StepTable& table, const Loss& loss) {
  const std::vector<int> ranks = RanksOfRows(table, loss.slow_rows);
  const std::vector<std::string> hosts = WhollySlowHosts(table, loss);
  const bool is_stage = loss.pattern == Slowdown::kSlowStage;
  const bool is_one = is_stage || ranks.size() == 1;
  std::string subject = Capitalised(FormatRanks(ranks));
  if (is_stage) {
    subject = "The pipeline stage of " + FormatRanks(ranks);
  } else if (hosts.size() == 1) {
    absl::StrAppend(&subject, ", which include all of host ", hosts[0], ",");
  }
  const char* others = is_stage ? "other stages" : "the others";
  const std::optional<CodeStretch> stretch = LocateExtraWork(table, loss).largest;
  // A stretch speaks for the whole only if it has most of the extra work.
  if (stretch && stretch->usual_time && 2 * (stretch->time - *stretch->usual_time) >= loss.saved) {
    return absl::StrCat(subject, is_one ? " spends " : " spend ", InSeconds(stretch->time),
                        " a step ", Between(*stretch), " where ", others, " spend ",
                        InSeconds(*stretch->usual_time));
  }
  return absl::StrCat(
      subject, is_one ? " works for " : " work for ", InSeconds(loss.slow_time), " a step",
      stretch ? absl::StrCat(", ", InSeconds(stretch->time), " of it ", Between(*stretch), ",")
              : "",
      " where ", others, " work for ", InSeconds(loss.usual_time));
}

Slowdown DescribeLoss(const Job& job, const StepTable& table, const Stages& stages,
                      const std::vector<Period>& periods, const Loss& loss) {
  const StepSpan span = {table, loss.steps};
  const StepTimes& last = span.At(0, span.size - 1);
  Slowdown slowdown = {.pattern = loss.pattern,
                       .ranks = RanksOfRows(table, loss.slow_rows),
                       .lost_fraction = loss.fraction(),
                       .is_minimum = loss.is_minimum,
                       .timed_by = table.timed_by,
                       .counted_by = table.counted_by,
                       .first_step = span.At(0, 0).first,
                       .last_step = last.first + last.steps - 1,
                       .step_seconds = loss.step_time / static_cast<double>(last.steps),
                       .since_step = FindOnset(periods, loss)};
  if (loss.pattern != Slowdown::kSlowLink) slowdown.stretch = LocateExtraWork(table, loss).largest;
  if (loss.pattern == Slowdown::kSlowRank) slowdown.hosts = WhollySlowHosts(table, loss);
  slowdown.summary = absl::StrCat(
      loss.pattern == Slowdown::kSlowLink     ? DescribeLink(job, table, loss)
      : loss.pattern == Slowdown::kUnevenWork ? DescribeUnevenWork(loss, slowdown.stretch)
                                              : DescribeExtraWork(table, loss),
      "; the job would be ", loss.is_minimum ? "at least " : "", FormatShare(loss.fraction()),
      " faster.");

  if (slowdown.since_step) {
    slowdown.reasons.push_back(
        absl::StrCat("It got slower at about step ", FormatCount(*slowdown.since_step), "."));
  }
  if (loss.pattern == Slowdown::kSlowStage) {
    slowdown.lost_to_imbalance = LostToImbalance(span, stages, loss);
    if (*slowdown.lost_to_imbalance >= kWorthTelling) {
      slowdown.reasons.push_back(absl::StrCat("With that work spread over all stages, it would be ",
                                              FormatShare(*slowdown.lost_to_imbalance),
                                              " faster."));
    }
    if (loss.slow_rows.size() == 1)
      slowdown.reasons.emplace_back("With one rank in the stage, a slow GPU looks the same.");
  }
  if (!loss.slow_rows.empty() && !loss.usual_rows.empty()) TellWhoWaits(job, table, loss, slowdown);
  if (loss.pattern == Slowdown::kSlowLink && loss.slow_rows.empty() && !HasTransportCounters(job))
    slowdown.reasons.emplace_back("NCCLSPY_TRANSPORT=1 can name the link.");
  if (loss.is_minimum) {
    slowdown.reasons.emplace_back(
        "Only work outside the collectives that overlap computation is counted.");
  }
  slowdown.reasons.push_back(DescribeBasis(slowdown));
  return slowdown;
}

}  // namespace ncclspy
