#include "collector/analysis/slowdown/slow_links.h"

#include <algorithm>
#include <map>
#include <tuple>

#include "collector/analysis/slowdown/statistics.h"
#include "collector/analysis/slowdown/stretches.h"
#include "collector/analysis/thresholds.h"
#include "collector/model/queries.h"

namespace ncclspy {
namespace {

// A shared network varies by less than these.
constexpr double kSlowerThanEarlier = 1.5;
constexpr double kSlowerThanItsLike = 2;
constexpr double kSlowerThanOtherLinks = 3;
// Steps whose work or data have grown by a larger share belong to another phase of the job.
constexpr double kSamePhase = 0.05;

// Time per step beyond the yardstick's.
struct Excess {
  double time = 0;
  int communicator = -1;
  int sender = -1;
  int receiver = -1;
};

double MedianOver(std::span<const Period> periods, double Period::* field) {
  std::vector<double> values;
  values.reserve(periods.size());
  for (const Period& period : periods)
    values.push_back(period.*field * static_cast<double>(period.steps));
  return LowerMedian(values);
}

Excess OverEarlierSteps(const std::vector<Period>& periods, size_t judged) {
  const auto now = std::span(periods).last(judged);
  const double steps = static_cast<double>(now.back().steps);
  const double wait = MedianOver(now, &Period::least_wait) / steps;
  const double work = MedianOver(now, &Period::most_work) / steps;
  const double elements = MedianOver(now, &Period::elements) / steps;
  const double duration = MedianOver(now, &Period::duration) / steps;
  std::vector<Period> alike;
  for (const Period& period : std::span(periods).first(periods.size() - judged)) {
    if (work - period.most_work <= kSamePhase * duration &&
        elements - period.elements <= kSamePhase * elements)
      alike.push_back(period);
  }
  std::ranges::sort(alike, {}, &Period::least_wait);
  uint64_t faster_steps = 0;
  for (const Period& period : alike) {
    faster_steps += period.steps;
    if (faster_steps < kFewestSteps) continue;
    if (wait < kSlowerThanEarlier * period.least_wait) break;
    return {steps * std::min(wait - period.least_wait, duration - period.duration)};
  }
  return {};
}

// Communicators are alike where they have one size and make one call from one line.
Excess OverOtherCommunicators(const Job& job, const StepTable& table) {
  using Call = std::tuple<uint64_t, uint64_t, int>;
  std::map<Call, std::map<int, double>> least_waits;
  for (const StepTable::Row& row : table.rows) {
    std::map<std::pair<Call, int>, double> waits;
    for (const SiteTimes& site : row.times->sites) {
      if (site.recent.empty() || !IsCollective(site.op) || site.stack == kNoStack ||
          site.membership == kNoMembership)
        continue;
      const int communicator = row.CommunicatorOf(site);
      const Call call = {row.process->stacks[site.stack]->site, site.count,
                         job.communicators[communicator].size};
      waits[{call, communicator}] += UsualPerStep(site, &LaunchTotals::wait);
    }
    for (const auto& [key, wait] : waits) {
      double& least = least_waits[key.first].try_emplace(key.second, wait).first->second;
      least = std::min(least, wait);
    }
  }
  std::map<int, double> excess_of;
  for (const auto& [call, of_communicators] : least_waits) {
    std::vector<double> waits;
    for (const auto& [communicator, wait] : of_communicators) waits.push_back(wait);
    const double usual = LowerMedian(waits);
    for (const auto& [communicator, wait] : of_communicators) {
      if (wait > kSlowerThanItsLike * usual) excess_of[communicator] += wait - usual;
    }
  }
  Excess most;
  for (const auto& [communicator, time] : excess_of) {
    if (time > most.time) most = {time, communicator};
  }
  return most;
}

// Only collectives: a send also stays in flight while its receiver is busy, as in any pipeline.
// The time is that of the whole run.
Excess OverOtherLinks(const Job& job) {
  Excess most;
  for (const Communicator& communicator : job.communicators) {
    std::vector<const LinkEnd*> links;
    std::vector<double> per_step;
    for (const Member& member : communicator.members) {
      const auto& transport = job.MembershipOf(member).transport;
      if (!transport) continue;
      for (const LinkEnd& link : transport->sends) {
        if (IsTransfer(link.pattern) || link.done == 0) continue;
        links.push_back(&link);
        per_step.push_back(ToSeconds(link.in_flight) / static_cast<double>(link.done));
      }
    }
    const double usual = LowerMedian(per_step);
    for (size_t i = 0; i < links.size(); ++i) {
      const double time = (per_step[i] - usual) * static_cast<double>(links[i]->done);
      if (per_step[i] > kSlowerThanOtherLinks * usual && time > most.time) {
        most = {time, static_cast<int>(&communicator - job.communicators.data()),
                GlobalRank(job, communicator, links[i]->rank),
                GlobalRank(job, communicator, links[i]->peer)};
      }
    }
  }
  return most;
}

}  // namespace

std::optional<Loss> FindSlowLink(const Job& job, const StepSpan& span,
                                 const std::vector<Period>& periods) {
  const StepTable& table = span.table;
  if (table.timed_by != TimedBy::kGpu || table.lacks_ranks) return std::nullopt;
  const auto judged = std::span(periods).last(span.size);
  Loss loss = {.pattern = Slowdown::kSlowLink,
               .steps = span.size,
               .step_time = TrimmedMean(span.durations()),
               .slow_time = MedianOver(judged, &Period::least_wait)};
  loss.step_time = std::max(loss.step_time, LowerMedian(span.durations()));
  const auto is_enough = [&](double saved) {
    return saved >= kLeastUnsteadyLostFraction * loss.step_time &&
           saved >= ToSeconds(kLeastLateness);
  };
  if (!is_enough(loss.slow_time)) return std::nullopt;

  Excess excess = OverEarlierSteps(periods, span.size);
  Excess link = OverOtherLinks(job);
  const double link_in_run = link.time;
  uint64_t steps_in_run = 0;
  for (const StepTimes& window : table.rows.front().times->windows) steps_in_run += window.steps;
  link.time *= static_cast<double>(judged.back().steps) / static_cast<double>(steps_in_run + 1);
  // Only a step that has grown shows what communication costs where work goes on meanwhile.
  if (!is_enough(excess.time) && !OverlapsCollectives(table)) {
    const Excess like = OverOtherCommunicators(job, table);
    loss.yardstick = is_enough(like.time) ? Loss::kOtherCommunicators : Loss::kOtherLinks;
    excess = is_enough(like.time) ? like : link;
  }
  loss.saved = std::min({excess.time, loss.slow_time, loss.step_time});
  loss.usual_time = loss.slow_time - loss.saved;
  loss.communicator = excess.communicator;
  const auto is_slow = [&](const Period& step) {
    return step.least_wait * static_cast<double>(step.steps) > loss.usual_time + loss.saved / 3;
  };
  if (!is_enough(loss.saved) ||
      5 * std::ranges::count_if(judged, is_slow) < 4 * std::ssize(judged) ||
      !is_slow(judged.back()))
    return std::nullopt;

  if (2 * link_in_run >= loss.saved * static_cast<double>(span.size) && link.sender >= 0 &&
      link.receiver >= 0) {
    loss.communicator = link.communicator;
    for (const int rank : {link.sender, link.receiver}) {
      const auto row = std::ranges::find(table.rows, rank, &StepTable::Row::rank);
      if (row != table.rows.end()) loss.slow_rows.push_back(row - table.rows.begin());
    }
  }
  return loss;
}

}  // namespace ncclspy
