#include "collector/analysis/slowdown/stretches.h"

#include <algorithm>
#include <array>
#include <map>
#include <string>

#include "collector/analysis/slowdown/statistics.h"

namespace ncclspy {
namespace {

constexpr size_t kMostRowsCompared = 15;
// Ranks with less than this share of the slow rank's work had their collectives queued back to
// back.
constexpr double kBackToBack = 0.1;

StackRef StackAt(const StepTable::Row& row, uint32_t stack) {
  return stack != kNoStack ? row.process->stacks[stack] : nullptr;
}

// A host is seen to wait only while it is blocked, whatever runs meanwhile.
bool RowOverlaps(const StepTable& table, const StepTable::Row& row) {
  if (table.timed_by == TimedBy::kHost) return false;
  uint64_t launches = 0;
  for (const SiteTimes& site : row.times->sites) {
    if (!site.recent.empty() && site.stack != kNoStack &&
        ReducesGradientsMeanwhile(*row.process->stacks[site.stack]))
      launches += site.recent.front().launches;
  }
  return launches > kStepsPerSiteWindow;
}

bool MayStillRun(const StackRef& stack) {
  return stack != nullptr &&
         (IsInBackwardPass(*stack) || ReducesGradientsMeanwhile(*stack) ||
          PassesThrough(*stack, "/fsdp/") || PassesThrough(*stack, "/deepspeed/runtime/zero/"));
}

struct StretchKey {
  std::string from;  // The user's lines, so that a model's layers count as one.
  std::string to;
  bool is_overlapped = false;
  bool follows_collective = false;

  auto operator<=>(const StretchKey&) const = default;
};

std::map<StretchKey, CodeStretch> StretchesOf(const StepTable& table, const StepTable::Row& row) {
  const bool overlaps = RowOverlaps(table, row);
  std::map<StretchKey, CodeStretch> stretches;
  std::map<StretchKey, double> longest;
  for (const SiteTimes& site : row.times->sites) {
    if (site.recent.empty()) continue;
    const StackRef from = StackAt(row, site.previous_stack);
    const StackRef to = StackAt(row, site.stack);
    const bool is_within_step = !site.begins_step;
    const StretchKey key = {
        UserLine(from.get()), UserLine(to.get()), overlaps && is_within_step && MayStillRun(from),
        table.timed_by == TimedBy::kGpu && is_within_step && site.follows_collective};
    const double work = UsualPerStep(site, &LaunchTotals::work);
    CodeStretch& stretch = stretches[key];
    stretch.time += work;
    stretch.time_in_run += ToSeconds(site.run.work);
    if (work < longest[key]) continue;
    longest[key] = work;
    stretch.from = from;
    stretch.to = to;
  }
  return stretches;
}

}  // namespace

bool ReducesGradientsMeanwhile(const Stack& stack) {
  // Without symbols, DDP's reducer shows as a call that the autograd engine itself makes.
  if (IsGradientBucket(stack) ||
      (!stack.python.empty() && IsIn(stack.python.front(), "/torch/autograd/")))
    return true;
  return IsInBackwardPass(stack) &&
         std::ranges::any_of(std::array{"/ddp_comm_hooks/", "/fsdp/", "/deepspeed/runtime/zero/",
                                        "/megatron/core/distributed/"},
                             [&](const char* file) { return PassesThrough(stack, file); });
}

double UsualPerStep(const SiteTimes& site, Nanos LaunchTotals::* time) {
  if (site.recent.empty()) return 0;
  return ToSeconds(std::ranges::min(site.recent, {}, time).*time) / kStepsPerSiteWindow;
}

double TimeOnTheWire(const StepTable& table) {
  std::vector<double> in_collectives;
  std::vector<double> of_one_transfer;
  double most_transfers = 0;
  for (const StepTable::Row& row : table.rows) {
    double& collectives = in_collectives.emplace_back();
    double transfers = 0;
    std::vector<double> of_own_transfers;
    for (const SiteTimes& site : row.times->sites) {
      if (site.recent.empty()) continue;
      const double wait = UsualPerStep(site, &LaunchTotals::wait);
      const double launches =
          static_cast<double>(site.recent.front().launches) / kStepsPerSiteWindow;
      if (IsCollective(site.op)) {
        collectives += wait;
      } else if (launches > 0) {
        transfers += launches;
        of_own_transfers.push_back(wait / launches);
      }
    }
    if (transfers > 0) of_one_transfer.push_back(std::ranges::min(of_own_transfers));
    most_transfers = std::max(most_transfers, transfers);
  }
  return std::ranges::min(in_collectives) + most_transfers * LowerMedian(of_one_transfer);
}

bool OverlapsCollectives(const StepTable& table) { return RowOverlaps(table, table.rows.front()); }

ExtraWorkPlaces LocateExtraWork(const StepTable& table, const Loss& loss) {
  const size_t compared = std::min(loss.usual_rows.size(), kMostRowsCompared);
  std::map<StretchKey, std::vector<double>> of_others;
  for (size_t i = 0; i < compared && !loss.slow_rows.empty(); ++i) {
    const size_t row = loss.usual_rows[i * loss.usual_rows.size() / compared];
    for (const auto& [key, stretch] : StretchesOf(table, table.rows[row]))
      of_others[key].push_back(stretch.time);
  }
  ExtraWorkPlaces places;
  double extra_in_all = 0;
  double hidden = 0;
  std::pair<bool, double> most = {false, 0};
  const size_t slowest = (loss.slow_rows.empty() ? loss.usual_rows : loss.slow_rows).front();
  for (auto& [key, stretch] : StretchesOf(table, table.rows[slowest])) {
    const std::vector<double>& others = of_others[key];
    if (2 * others.size() >= compared && !others.empty()) stretch.usual_time = MidMedian(others);
    const double extra = stretch.time - stretch.usual_time.value_or(0);
    if (extra <= 0) continue;
    const bool is_hidden = key.is_overlapped || (key.follows_collective && stretch.usual_time &&
                                                 *stretch.usual_time < kBackToBack * stretch.time);
    extra_in_all += extra;
    if (is_hidden) hidden += extra;
    if (std::pair(!is_hidden, extra) <= most) continue;
    most = {!is_hidden, extra};
    places.largest = stretch;
  }
  if (extra_in_all > 0) places.share_hidden_by_overlap = hidden / extra_in_all;
  return places;
}

const SiteTimes* SiteOfLongestWait(const StepTable::Row& row) {
  const auto wait = [](const SiteTimes& site) { return UsualPerStep(site, &LaunchTotals::wait); };
  const auto longest = std::ranges::max_element(row.times->sites, {}, wait);
  return longest != row.times->sites.end() && wait(*longest) > 0 ? &*longest : nullptr;
}

}  // namespace ncclspy
