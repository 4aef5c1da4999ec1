#include "collector/sources/segment/timing.h"

#include <algorithm>

#include "collector/sources/segment/records.h"

namespace ncclspy {
namespace {

static_assert(kStepsPerSiteWindow == segment::kStepsPerWindow);

LaunchTotals ModelTotals(const segment::Totals& totals) {
  return {totals.launches, static_cast<Nanos>(totals.work), static_cast<Nanos>(totals.wait)};
}

// A copy may hold steps from before they came to be counted in another way.
std::vector<StepTimes> StepsOf(const std::vector<segment::StepTimes>& records,
                               segment::TimedBy timed_by, segment::CountedBy counted_by) {
  std::vector<StepTimes> steps;
  for (const segment::StepTimes& r : records) {
    if (r.timed_by != timed_by || r.counted_by != counted_by) continue;
    steps.push_back({r.first, r.steps, static_cast<Nanos>(r.work), static_cast<Nanos>(r.wait),
                     static_cast<Nanos>(r.longest_work), static_cast<Nanos>(r.host_bound_work),
                     r.elements, r.has_waited != 0});
  }
  return steps;
}

std::vector<LaunchTotals> ClosedWindows(const segment::SiteTimes& site, uint32_t open_window) {
  std::vector<LaunchTotals> closed;
  for (uint32_t age = 1; age < segment::kRecentWindows && age < open_window; ++age) {
    const uint32_t place = (open_window - age) % segment::kRecentWindows;
    if (site.windows[place] != open_window - age) return {};
    closed.push_back(ModelTotals(site.recent[place]));
  }
  return closed;
}

}  // namespace

Timing ReadTiming(const segment::Image& image, absl::FunctionRef<uint32_t(uint16_t)> stack_of,
                  absl::FunctionRef<uint16_t(uint32_t)> membership_of) {
  const auto read = [&](segment::TimedBy timed_by, const std::vector<segment::SiteTimes>& sites) {
    auto counted_by = segment::CountedBy::kTurns;
    for (const segment::StepTimes& step : image.steps) {
      if (step.timed_by == timed_by) counted_by = std::max(counted_by, step.counted_by);
    }
    Times times = {static_cast<CountedBy>(counted_by), StepsOf(image.steps, timed_by, counted_by),
                   StepsOf(image.step_windows, timed_by, counted_by)};
    uint32_t open_window = 0;
    for (const segment::SiteTimes& site : sites)
      open_window = std::max(open_window, std::ranges::max(site.windows));
    for (const segment::SiteTimes& site : sites) {
      times.sites.push_back({stack_of(site.stack), stack_of(site.previous_stack),
                             membership_of(site.communicator), ModelOp(site.op), site.count,
                             (site.flags & segment::kBeginsStep) != 0,
                             (site.flags & segment::kFollowsCollective) != 0, ModelTotals(site.run),
                             ClosedWindows(site, open_window)});
    }
    return times;
  };
  const auto& losses = image.process.losses;
  return {.host = read(segment::TimedBy::kHost, image.site_times),
          .gpu = read(segment::TimedBy::kGpu, image.gpu_site_times),
          .lacks_steps = losses[segment::kTimingEventsDropped] != 0,
          .lacks_sites = losses[segment::kSiteTimesDropped] != 0,
          .lacks_threads = losses[segment::kThreadsUntimed] != 0,
          .sees_gpu_waits = image.process.sees_gpu_waits != 0};
}

}  // namespace ncclspy
