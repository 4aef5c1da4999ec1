#include "collector/analysis/slowdown/slowdown.h"

#include <algorithm>
#include <ranges>

#include "absl/functional/function_ref.h"
#include "absl/strings/str_cat.h"
#include "collector/analysis/slowdown/describe.h"
#include "collector/analysis/slowdown/extra_work.h"
#include "collector/analysis/slowdown/late_arrivals.h"
#include "collector/analysis/slowdown/slow_links.h"
#include "collector/analysis/slowdown/statistics.h"
#include "collector/analysis/slowdown/stretches.h"
#include "collector/analysis/thresholds.h"
#include "collector/model/wording.h"

namespace ncclspy {
namespace {

// Overlap multiplies a small lag, so it takes this much to be worth a word.
constexpr double kLeastFractionWithOverlap = 0.3;
// Stages that seem to have less than a quarter of another's work compute while they receive.
constexpr double kHeaviestStage = 4;

// What one kind of times shows.
struct TimesView {
  StepTable table;
  std::vector<Slowdown> slowdowns;  // The costliest first.
  bool is_host_bound = false;       // Of that one.
  std::vector<std::string> gaps;
  std::vector<int> suspects;  // Ranks with extra work, whether or not it is known to cost time.
};

std::optional<Loss> OverLongestSpan(const StepTable& table,
                                    absl::FunctionRef<std::optional<Loss>(const StepSpan&)> find) {
  for (const StepSpan& span : SpansToJudge(table)) {
    if (std::optional<Loss> loss = find(span)) return loss;
  }
  return std::nullopt;
}

bool HasWaited(const Times& times) {
  return std::ranges::any_of(times.latest, &StepTimes::has_waited);
}

// DDP waits for Gloo's buckets on a future, which no hook sees.
bool ShowsWaits(const Process& process) {
  const auto is_gloo_bucket = [&](const SiteTimes& site) {
    return process.BackendOf(site.membership) == Backend::kGloo && site.stack != kNoStack &&
           ReducesGradientsMeanwhile(*process.stacks[site.stack]);
  };
  const Timing& timing = *process.timing;
  return (!timing.gpu.latest.empty() || HasWaited(timing.host)) &&
         std::ranges::none_of(timing.host.sites, is_gloo_bucket);
}

// The wait per step of a typical one of the rows' hosts; empty unless their waits can be seen.
std::optional<double> WaitOfHosts(const StepTable& table, const Loss& loss) {
  std::vector<double> waits;
  for (const size_t row : loss.usual_rows) {
    const Timing& timing = *table.rows[row].process->timing;
    if (!timing.sees_gpu_waits || timing.host.latest.empty()) return std::nullopt;
    std::vector<double> of_steps;
    for (const StepTimes& step :
         timing.host.latest | std::views::reverse | std::views::take(loss.steps))
      of_steps.push_back(ToSeconds(step.wait));
    waits.push_back(Mean(of_steps));
  }
  return MidMedian(waits);
}

// Takes off what is not known to cost the job time. False if too little is left.
bool KeepWhatIsSure(Loss& loss, TimesView& view) {
  const StepTable& table = view.table;
  const bool has_slow_rows = !loss.slow_rows.empty();
  for (const size_t row : loss.slow_rows) view.suspects.push_back(table.rows[row].rank);
  if (table.timed_by == TimedBy::kHost && !loss.is_host_bound) {
    if (has_slow_rows && loss.fraction() >= kLeastUnsteadyLostFraction &&
        HasWaited(*table.rows[loss.slow_rows.front()].times)) {
      view.gaps.push_back(absl::StrCat(
          DescribeExtraWork(table, loss),
          ". Hosts run ahead of their GPUs, and these times cannot show whether that costs the job "
          "anything; NCCLSPY_GPU_PROGRESS=1 can."));
    }
    return false;
  }
  // Where hosts set the pace, one that is ahead works on while its kernel waits. Only the time for
  // which it is blocked is lost.
  if (table.timed_by == TimedBy::kGpu && loss.is_host_bound) {
    loss.saved = std::min(loss.saved, WaitOfHosts(table, loss).value_or(loss.saved));
    if (loss.fraction() < (has_slow_rows ? kLeastLostFraction : kLeastUnsteadyLostFraction))
      return false;
  }
  if (!has_slow_rows) return true;
  const bool others_receive_early = table.timed_by == TimedBy::kGpu &&
                                    loss.pattern == Slowdown::kSlowStage &&
                                    loss.slow_time > kHeaviestStage * loss.usual_time;
  const double hidden =
      others_receive_early ? 1 : LocateExtraWork(table, loss).share_hidden_by_overlap;
  if (hidden < kLeastLostFraction) return true;
  const Loss whole = loss;
  loss.saved *= 1 - hidden;
  loss.is_minimum = true;
  if (loss.fraction() >= kLeastLostFraction) return true;
  if (whole.fraction() >= kLeastFractionWithOverlap) {
    view.gaps.push_back(
        absl::StrCat(RanksThat(RanksOfRows(table, loss.slow_rows), "is", "are"),
                     " steadily last to calls that overlap computation. The others go on computing "
                     "meanwhile, so these times cannot show what that costs."));
  }
  return false;
}

std::optional<TimesView> Examine(const Job& job, TimedBy timed_by) {
  std::optional<StepTable> tabulated = TabulateSteps(job, timed_by);
  if (!tabulated || SpansToJudge(*tabulated).empty()) return std::nullopt;
  TimesView view = {*std::move(tabulated)};
  const StepTable& table = view.table;
  const Stages stages = FindStages(job, table);
  const std::vector<Period> periods = PeriodsOfRun(table);
  const bool overlaps = OverlapsCollectives(table);

  std::optional<Loss> uneven = OverLongestSpan(table, [&](const StepSpan& span) {
    return FindUnevenWork(span, stages, overlaps ? &StepTimes::longest_work : &StepTimes::work);
  });
  if (uneven) uneven->is_minimum = overlaps;
  std::optional<Loss> ranks;
  for (const Steadiness steadiness : {Steadiness::kNearlyEveryStep, Steadiness::kMostSteps}) {
    if (ranks) break;
    ranks = OverLongestSpan(
        table, [&](const StepSpan& span) { return FindSlowRanks(span, stages, steadiness); });
  }
  std::vector<Loss> losses;
  double most_saved = 0;
  for (std::optional<Loss> loss :
       {ranks,
        OverLongestSpan(table, [&](const StepSpan& span) { return FindSlowStages(span, stages); }),
        uneven}) {
    if (!loss) continue;
    most_saved = std::max(most_saved, loss->saved);
    if (KeepWhatIsSure(*loss, view)) losses.push_back(*loss);
  }
  // Late ranks keep links waiting too.
  const std::optional<Loss> link = OverLongestSpan(
      table, [&](const StepSpan& span) { return FindSlowLink(job, span, periods); });
  if (link && link->saved > 2 * most_saved) losses.push_back(*link);

  std::ranges::stable_sort(losses, std::greater<>(), &Loss::fraction);
  for (const Loss& loss : losses)
    view.slowdowns.push_back(DescribeLoss(job, table, stages, periods, loss));
  view.is_host_bound = !losses.empty() && losses.front().is_host_bound;
  return view;
}

// A host that sets the pace shows its work as it is. Its GPU hides what overlaps a collective, and
// adds to the loss what it waits in an early receive.
bool HostSeesBetter(const TimesView& host, const TimesView& gpu) {
  if (host.slowdowns.empty()) return false;
  const Slowdown& by_host = host.slowdowns.front();
  if (!std::ranges::includes(Ascending(gpu.suspects), by_host.ranks)) return false;
  if (gpu.slowdowns.empty()) return !by_host.ranks.empty() || OverlapsCollectives(gpu.table);
  const Slowdown& by_gpu = gpu.slowdowns.front();
  if (by_gpu.pattern == Slowdown::kSlowLink) return false;
  if (by_gpu.is_minimum && by_host.lost_fraction > by_gpu.lost_fraction) return true;
  // Otherwise the host may show only a lesser slowdown beside that of a slow GPU.
  return gpu.is_host_bound && by_host.pattern == by_gpu.pattern &&
         (by_gpu.is_minimum || by_host.lost_fraction + kLeastLostFraction < by_gpu.lost_fraction);
}

void StateLimits(const TimesView& view, Notes& notes) {
  std::vector<int> lack_steps;
  std::vector<int> lack_sites;
  for (const StepTable::Row& row : view.table.rows) {
    if (row.process->timing->lacks_steps) lack_steps.push_back(row.rank);
    if (row.process->timing->lacks_sites) lack_sites.push_back(row.rank);
  }
  if (!view.table.ranks_out_of_step.empty()) {
    notes.gaps.push_back(absl::StrCat("The speed of ", FormatRanks(view.table.ranks_out_of_step),
                                      " was not compared: the others count other steps, or were "
                                      "sampled at another time."));
  }
  if (view.slowdowns.empty()) return;
  if (!lack_steps.empty()) {
    notes.gaps.push_back(absl::StrCat("Some steps of ", FormatRanks(lack_steps),
                                      " were not timed, as calls came too fast."));
  }
  if (!lack_sites.empty()) {
    notes.gaps.push_back(absl::StrCat("Some lines of ", FormatRanks(lack_sites),
                                      " were not timed, as their table filled up (raise "
                                      "NCCLSPY_SEGMENT_SIZE)."));
  }
}

}  // namespace

std::optional<Slowdown> FindSlowdown(const Job& job, Notes& notes) {
  std::vector<int> lack_threads;
  bool shows_waits = false;
  for (const Rank& rank : job.ranks) {
    if (rank.process < 0) continue;
    const Timing& timing = *job.processes[rank.process].timing;
    shows_waits |= ShowsWaits(job.processes[rank.process]);
    if (timing.lacks_threads && timing.host.latest.size() >= kFewestSteps)
      lack_threads.push_back(rank.rank);
  }
  if (!lack_threads.empty()) {
    notes.gaps.push_back(absl::StrCat("The speed of ", FormatRanks(lack_threads),
                                      " was not compared, as too many threads called NCCL."));
  }
  if (!shows_waits) {
    WarnOfLateArrivals(job, notes);
    return std::nullopt;
  }

  std::optional<TimesView> view = Examine(job, TimedBy::kHost);
  std::optional<TimesView> gpu = Examine(job, TimedBy::kGpu);
  if (gpu && (!view ||
              (gpu->table.rows.size() >= view->table.rows.size() && !HostSeesBetter(*view, *gpu))))
    view = std::move(gpu);
  if (!view) return std::nullopt;
  StateLimits(*view, notes);
  notes.gaps.insert(notes.gaps.end(), view->gaps.begin(), view->gaps.end());
  for (const Slowdown& slowdown : view->slowdowns)
    notes.Warn(CodeOf(slowdown.pattern), slowdown.summary, slowdown.ranks);
  if (view->slowdowns.empty()) return std::nullopt;
  return view->slowdowns.front();
}

}  // namespace ncclspy
