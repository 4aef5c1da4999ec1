#include "collector/analysis/slowdown/step_table.h"

#include <algorithm>

#include "absl/container/flat_hash_map.h"
#include "collector/analysis/slowdown/statistics.h"
#include "collector/analysis/thresholds.h"
#include "collector/model/wording.h"

namespace ncclspy {
namespace {

// Ranks that wait for each other take equally long over the same steps, but for hosts that run
// ahead.
constexpr double kMostPaceRatio = 1.4;

double TimeOf(std::span<const StepTimes> steps) {
  double time = 0;
  for (const StepTimes& step : steps) time += ToSeconds(step.duration());
  return time;
}

// A long checkpoint has a loop of its own, in which the rank that writes is rightly last. And a few
// steps of training may have given way to something else long ago.
bool IsMainLoop(const Times& times) {
  double in_loops = 0;
  for (const SiteTimes& site : times.sites) {
    if (site.run.launches >= kFewestSteps) in_loops += ToSeconds(site.run.work + site.run.wait);
  }
  return 2 * TimeOf(times.windows) >= in_loops;
}

// GPU times can end long before the host's, as when a driver error turns GPU progress off.
bool IsCurrent(const Times& times, const Times& host) {
  return host.latest.empty() || std::pair(times.counted_by, times.latest.back().first) >=
                                    std::pair(host.counted_by, host.latest.front().first);
}

// A process with several ranks has one set of times for them all.
std::vector<StepTable::Row> TimedRanks(const Job& job, TimedBy timed_by) {
  std::vector<int> ranks_of_process(job.processes.size());
  for (const Rank& rank : job.ranks) {
    if (rank.process >= 0) ++ranks_of_process[rank.process];
  }
  std::vector<StepTable::Row> rows;
  for (const Rank& rank : job.ranks) {
    if (rank.process < 0 || ranks_of_process[rank.process] != 1) continue;
    const Process& process = job.processes[rank.process];
    const Times& times = process.timing->by(timed_by);
    if (times.latest.size() >= kFewestSteps && !process.timing->lacks_threads &&
        IsMainLoop(times) && IsCurrent(times, process.timing->host))
      rows.push_back({rank.rank, &process, &times, job.seats[rank.process]});
  }
  return rows;
}

bool AreInStep(const Times& a, const Times& b) {
  const auto within = [](const Times& times, const Times& other) {
    const auto& steps = times.latest;
    const auto from =
        std::ranges::lower_bound(steps, other.latest.front().first, {}, &StepTimes::first);
    return std::span(from, std::ranges::upper_bound(from, steps.end(), other.latest.back().first,
                                                    {}, &StepTimes::first));
  };
  const auto of_a = within(a, b);
  const auto of_b = within(b, a);
  if (a.counted_by != b.counted_by || std::min(of_a.size(), of_b.size()) < kFewestSteps)
    return false;
  const double pace_a = TimeOf(of_a) / static_cast<double>(of_a.size());
  const double pace_b = TimeOf(of_b) / static_cast<double>(of_b.size());
  return std::max(pace_a, pace_b) <= kMostPaceRatio * std::min(pace_a, pace_b);
}

void KeepRanksInStep(StepTable& table) {
  std::vector<const Times*> by_progress;
  by_progress.reserve(table.rows.size());
  for (const StepTable::Row& row : table.rows) by_progress.push_back(row.times);
  std::ranges::sort(by_progress, {}, [](const Times* times) {
    return std::pair(times->counted_by, times->latest.back().first);
  });
  const Times& typical = *by_progress[by_progress.size() / 2];
  table.counted_by = typical.counted_by;
  std::erase_if(table.rows, [&](const StepTable::Row& row) {
    if (AreInStep(*row.times, typical)) return false;
    table.ranks_out_of_step.push_back(row.rank);
    return true;
  });
}

void FillCommonSteps(StepTable& table) {
  absl::flat_hash_map<std::pair<uint64_t, uint64_t>, size_t> holders;
  for (const StepTable::Row& row : table.rows) {
    for (const StepTimes& step : row.times->latest) ++holders[{step.first, step.steps}];
  }
  for (StepTable::Row& row : table.rows) {
    for (const StepTimes& step : row.times->latest) {
      if (holders[{step.first, step.steps}] == table.rows.size()) row.steps.push_back(&step);
    }
  }
  std::vector<double> of_ranks(table.rows.size());
  for (size_t step = 0; step < table.rows.front().steps.size(); ++step) {
    for (size_t row = 0; row < of_ranks.size(); ++row)
      of_ranks[row] = ToSeconds(table.rows[row].steps[step]->duration());
    table.durations.push_back(MidMedian(of_ranks));
  }
}

Period PeriodOf(std::span<const StepTimes* const> of_ranks) {
  Period period = {.first = of_ranks[0]->first, .steps = of_ranks[0]->steps, .least_wait = 1e300};
  const auto ranks = static_cast<double>(of_ranks.size());
  for (const StepTimes* times : of_ranks) {
    const auto steps = static_cast<double>(times->steps);
    period.duration += ToSeconds(times->duration()) / steps / ranks;
    period.most_work = std::max(period.most_work, ToSeconds(times->work) / steps);
    period.least_wait = std::min(period.least_wait, ToSeconds(times->wait) / steps);
    period.elements += static_cast<double>(times->elements) / steps / ranks;
  }
  return period;
}

}  // namespace

std::vector<double> StepSpan::Series(size_t row, Nanos StepTimes::* time) const {
  std::vector<double> series(size);
  for (size_t step = 0; step < size; ++step) series[step] = ToSeconds(At(row, step).*time);
  return series;
}

std::vector<int> RanksOfRows(const StepTable& table, const std::vector<size_t>& rows) {
  std::vector<int> ranks;
  ranks.reserve(rows.size());
  for (const size_t row : rows) ranks.push_back(table.rows[row].rank);
  return Ascending(std::move(ranks));
}

std::optional<StepTable> TabulateSteps(const Job& job, TimedBy timed_by) {
  StepTable table = {.timed_by = timed_by, .rows = TimedRanks(job, timed_by)};
  if (table.rows.size() < 2) return std::nullopt;
  KeepRanksInStep(table);
  if (table.rows.size() < 2) return std::nullopt;
  FillCommonSteps(table);
  if (table.size() < kFewestSteps) return std::nullopt;
  table.lacks_ranks = table.rows.size() < job.ranks.size();
  return table;
}

std::vector<StepSpan> SpansToJudge(const StepTable& table) {
  const double run = TimeOf(table.rows.front().times->windows);
  std::vector<StepSpan> spans;
  for (size_t size = table.size(); size >= kFewestSteps; size = size * 2 / 3) {
    const StepSpan span = {table, size};
    const double time = LowerMedian(span.durations()) * static_cast<double>(size);
    const bool is_most_of_run = 2 * Mean(span.durations()) * static_cast<double>(size) >= run;
    if (time >= ToSeconds(is_most_of_run ? kShortestSlowRun : kShortestSlowSpell))
      spans.push_back(span);
  }
  return spans;
}

std::vector<Period> PeriodsOfRun(const StepTable& table) {
  // Ranks that were sampled apart may differ in the width of their windows, so each of the widest
  // is compared with whichever windows of the others begin with it.
  const auto& widest = std::ranges::min_element(table.rows, {}, [](const StepTable::Row& row) {
                         return row.times->windows.size();
                       })->times->windows;
  std::vector<Period> periods;
  std::vector<const StepTimes*> of_ranks;
  for (const StepTimes& window : widest) {
    if (window.first >= table.rows.front().steps.front()->first) break;
    of_ranks.clear();
    for (const StepTable::Row& row : table.rows) {
      const auto& windows = row.times->windows;
      const auto same = std::ranges::lower_bound(windows, window.first, {}, &StepTimes::first);
      if (same != windows.end() && same->first == window.first) of_ranks.push_back(&*same);
    }
    if (of_ranks.size() == table.rows.size()) periods.push_back(PeriodOf(of_ranks));
  }
  for (size_t step = 0; step < table.size(); ++step) {
    of_ranks.clear();
    for (const StepTable::Row& row : table.rows) of_ranks.push_back(row.steps[step]);
    periods.push_back(PeriodOf(of_ranks));
  }
  return periods;
}

}  // namespace ncclspy
