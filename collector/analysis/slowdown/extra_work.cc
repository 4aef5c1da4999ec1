#include "collector/analysis/slowdown/extra_work.h"

#include <algorithm>
#include <limits>

#include "collector/analysis/slowdown/statistics.h"
#include "collector/analysis/slowdown/stretches.h"
#include "collector/analysis/thresholds.h"

namespace ncclspy {
namespace {

constexpr double kUnbounded = std::numeric_limits<double>::infinity();
constexpr double kNearlyEveryStep = 0.8;
constexpr double kMostSteps = 0.5;
// A step that takes this many times as long as usual holds a checkpoint or an evaluation.
constexpr double kStepWithPause = 1.5;
constexpr double kStepWithPauseAmongStalls = 3;
constexpr size_t kCurrentSteps = 8;
// Chance makes some rank last in each step, so this takes more steps to tell than a steady rank.
constexpr size_t kFewestUnevenSteps = 24;
// Where every step is uneven, the mean loss is within these multiples of lesser steps'.
constexpr double kMeanPerMedian = 1.25;
constexpr double kMeanPerLowerThird = 2;

// Medians, so that steps with a checkpoint or an evaluation do not count.
struct UsualWork {
  UsualWork(const StepSpan& span, const Stages& stages, Nanos StepTimes::* work,
            double (*average)(std::span<const double>) = LowerMedian) {
    for (size_t row = 0; row < span.table.rows.size(); ++row)
      of_row.push_back(average(span.Series(row, work)));
    for (const auto& rows : stages.rows) {
      std::vector<double> of_members;
      of_members.reserve(rows.size());
      for (const size_t row : rows) of_members.push_back(of_row[row]);
      of_stage.push_back(LowerMedian(of_members));
    }
  }

  std::vector<double> of_row;
  std::vector<double> of_stage;
};

// Without an optimizer a step may be one microbatch, and each stage spreads its work over those in
// its own way. Only sums then compare stages, and medians only tell that a difference is steady.
bool MayBeMicrobatches(const StepSpan& span) {
  return span.table.counted_by != CountedBy::kOptimizerSteps;
}

UsualWork SummedWork(const StepSpan& span, const Stages& stages) {
  return {span, stages, &StepTimes::work, MayBeMicrobatches(span) ? Mean : LowerMedian};
}

// For each step, the most work among the rows.
std::vector<double> MostWork(const StepSpan& span, const std::vector<size_t>& rows) {
  std::vector<double> most(span.size);
  for (const size_t row : rows) {
    for (size_t step = 0; step < span.size; ++step)
      most[step] = std::max(most[step], ToSeconds(span.At(row, step).work));
  }
  return most;
}

// How many are named, and what else bounds the claim.
struct Claim {
  size_t some = 0;  // Ranks, or stages.
  size_t all = 0;
  double most_saved = 0;
  Steadiness steadiness = Steadiness::kNearlyEveryStep;
  bool is_by_sums = false;  // Then `most_saved` is better than what single steps show.
};

// `saved` is what each step would save.
bool IsSteady(std::span<const double> saved, const Claim& claim) {
  const double typical = LowerMedian(saved);
  if (typical <= 0) return false;
  const auto is_slow = [&](double one) { return 3 * one > typical; };
  const auto share_of_slow = [&](std::span<const double> steps) {
    return static_cast<double>(std::ranges::count_if(steps, is_slow)) /
           static_cast<double>(steps.size());
  };
  const size_t slow_steps = std::ranges::count_if(saved, is_slow);
  if (claim.steadiness == Steadiness::kNearlyEveryStep) {
    return share_of_slow(saved) >= kNearlyEveryStep &&
           2 * LowerMedian(saved.last(kCurrentSteps)) > typical &&
           ChanceOfBeingLast(claim.some, claim.all, slow_steps, saved.size()) <= kMostChance;
  }
  // A step in which nobody is late speaks neither for the claim nor against it.
  const size_t against = std::ranges::count_if(saved, [&](double one) { return is_slow(-one); });
  return saved.size() >= kFewestUnevenSteps &&
         share_of_slow(saved.first(saved.size() / 2)) > kMostSteps &&
         share_of_slow(saved.last(saved.size() / 2)) > kMostSteps &&
         share_of_slow(saved.last(kCurrentSteps)) >= kMostSteps / 2 &&
         ChanceOfBeingLast(claim.some, claim.all, slow_steps, slow_steps + against) <= kMostChance;
}

// What a step has beyond the time that the pipeline would take anyway. An early stage does some of
// its extra work while it would otherwise idle.
double TimeBeyondBubble(const StepSpan& span, const Stages& stages, const UsualWork& usual) {
  const double beyond = MidMedian(span.durations()) - TimeOnTheWire(span.table) -
                        (1 + stages.bubble) * LowerMedian(usual.of_stage);
  return beyond > 0 ? beyond : kUnbounded;  // Its schedule has a smaller bubble than that.
}

// Completes a loss whose rows are set.
std::optional<Loss> Weigh(const StepSpan& span, const Stages& stages, const UsualWork& usual,
                          Loss loss, const Claim& claim) {
  std::vector<bool> is_slow(usual.of_row.size());
  for (const size_t row : loss.slow_rows) is_slow[row] = true;
  std::vector<size_t> others;
  std::vector<double> waits_of_others;
  for (size_t row = 0; row < is_slow.size(); ++row) {
    if (is_slow[row]) continue;
    others.push_back(row);
    waits_of_others.push_back(Mean(span.Series(row, &StepTimes::wait)));
  }
  const std::vector<double> with = MostWork(span, loss.slow_rows);
  const std::vector<double> without = MostWork(span, others);
  const bool has_stalls = claim.steadiness == Steadiness::kMostSteps;
  const double longest_usual =
      (has_stalls ? kStepWithPauseAmongStalls : kStepWithPause) * MidMedian(span.durations());
  std::vector<double> saved;
  for (size_t step = 0; step < span.size; ++step) {
    if (span.durations()[step] <= longest_usual) saved.push_back(with[step] - without[step]);
  }
  if (saved.size() < kCurrentSteps || !IsSteady(saved, claim)) return std::nullopt;

  std::ranges::stable_sort(loss.slow_rows, std::greater<>(),
                           [&](size_t row) { return usual.of_row[row]; });
  const size_t slowest = loss.slow_rows.front();
  loss.steps = span.size;
  // Extra work costs nothing unless others wait.
  loss.saved = std::min(MidMedian(waits_of_others), claim.most_saved);
  if (!claim.is_by_sums)
    loss.saved = std::min(loss.saved, has_stalls ? Mean(saved) : MidMedian(saved));
  if (stages.bubble > 0) loss.saved = std::min(loss.saved, TimeBeyondBubble(span, stages, usual));
  loss.step_time = std::max({TrimmedMean(span.durations()), loss.saved,
                             TrimmedMean(span.Series(slowest, &StepTimes::work))});
  loss.is_host_bound = 2 * Mean(span.Series(slowest, &StepTimes::host_bound_work)) >= loss.saved;
  const bool may_wait_for_unseen =
      span.table.lacks_ranks && LowerMedian(span.Series(slowest, &StepTimes::wait)) > loss.saved;
  if (may_wait_for_unseen || loss.fraction() < kLeastLostFraction ||
      loss.saved < ToSeconds(kLeastLostTime))
    return std::nullopt;
  return loss;
}

}  // namespace

std::optional<Loss> FindSlowRanks(const StepSpan& span, const Stages& stages,
                                  Steadiness steadiness) {
  const UsualWork usual(span, stages, &StepTimes::work);
  const auto slowest = std::ranges::max_element(usual.of_row);
  const double without_it = std::ranges::max(usual.of_stage);
  if (*slowest <= without_it) return std::nullopt;
  Loss loss = {.pattern = Slowdown::kSlowRank, .slow_time = *slowest};
  for (size_t stage = 0; stage < stages.rows.size(); ++stage) {
    const auto& rows = stages.rows[stage];
    const bool is_its_stage = std::ranges::binary_search(rows, slowest - usual.of_row.begin());
    if (is_its_stage) loss.usual_time = usual.of_stage[stage];
    for (const size_t row : rows) {
      if (usual.of_row[row] > (*slowest + without_it) / 2) {
        loss.slow_rows.push_back(row);
      } else if (is_its_stage) {
        loss.usual_rows.push_back(row);
      }
    }
  }
  return Weigh(span, stages, usual, loss,
               {loss.slow_rows.size(), usual.of_row.size(), *slowest - without_it, steadiness});
}

std::optional<Loss> FindSlowStages(const StepSpan& span, const Stages& stages) {
  if (stages.rows.size() < 2) return std::nullopt;
  const UsualWork usual(span, stages, &StepTimes::work);
  Loss loss = {.pattern = Slowdown::kSlowStage,
               .slow_time = std::ranges::max(usual.of_stage),
               .usual_time = LowerMedian(usual.of_stage)};
  const UsualWork summed = SummedWork(span, stages);
  size_t slow_stages = 0;
  double next_slowest = 0;
  double slow_in_sum = 0;
  double others_in_sum = 0;
  for (size_t stage = 0; stage < stages.rows.size(); ++stage) {
    const bool is_slow = usual.of_stage[stage] > (loss.slow_time + loss.usual_time) / 2;
    std::ranges::copy(stages.rows[stage],
                      std::back_inserter(is_slow ? loss.slow_rows : loss.usual_rows));
    slow_stages += is_slow;
    if (!is_slow) next_slowest = std::max(next_slowest, usual.of_stage[stage]);
    double& in_sum = is_slow ? slow_in_sum : others_in_sum;
    in_sum = std::max(in_sum, summed.of_stage[stage]);
  }
  // Checkpoints add to a sum, so a good part must show in the medians too.
  if (slow_stages == 0 || 4 * (loss.slow_time - next_slowest) < slow_in_sum - others_in_sum)
    return std::nullopt;
  loss.slow_time = slow_in_sum;
  loss.usual_time = LowerMedian(summed.of_stage);
  return Weigh(span, stages, usual, loss,
               {.some = slow_stages,
                .all = stages.rows.size(),
                .most_saved = slow_in_sum - others_in_sum,
                .is_by_sums = MayBeMicrobatches(span)});
}

std::optional<Loss> FindUnevenWork(const StepSpan& span, const Stages& stages,
                                   Nanos StepTimes::* work) {
  if (span.size < kFewestUnevenSteps) return std::nullopt;
  const UsualWork usual(span, stages, work);
  std::vector<double> longest(span.size);
  std::vector<double> most(span.size);  // These two without the ranks' lasting differences.
  std::vector<double> typical(span.size);
  std::vector<double> host_bound(span.size);
  Loss loss = {.pattern = Slowdown::kUnevenWork, .steps = span.size};
  for (size_t stage = 0; stage < stages.rows.size(); ++stage) {
    const auto& rows = stages.rows[stage];
    if (usual.of_stage[stage] == std::ranges::max(usual.of_stage)) loss.usual_rows = rows;
    std::vector<double> of_rows(rows.size());
    for (size_t step = 0; step < span.size; ++step) {
      for (size_t i = 0; i < rows.size(); ++i) {
        const StepTimes& times = span.At(rows[i], step);
        of_rows[i] = ToSeconds(times.*work) - usual.of_row[rows[i]] + usual.of_stage[stage];
        longest[step] = std::max(longest[step], ToSeconds(times.*work));
        host_bound[step] = std::max(host_bound[step], ToSeconds(times.host_bound_work));
      }
      most[step] = std::max(most[step], std::ranges::max(of_rows));
      typical[step] = std::max(typical[step], MidMedian(of_rows));
    }
  }
  std::vector<double> saved(span.size);
  for (size_t step = 0; step < span.size; ++step) saved[step] = most[step] - typical[step];
  loss.slow_time = MidMedian(most);
  loss.usual_time = MidMedian(typical);
  loss.step_time = std::max(TrimmedMean(span.durations()), loss.slow_time);
  // Checkpoints and evaluations raise the mean, but leave the better steps alone. And what stays
  // below the slowest rank's usual work costs nothing.
  loss.saved = std::min({Mean(saved), kMeanPerMedian * MidMedian(saved),
                         kMeanPerLowerThird * LowerThird(saved),
                         Mean(longest) - std::ranges::max(usual.of_row)});
  for (size_t row = 0; row < usual.of_row.size(); ++row)  // If it moves, every rank waits.
    loss.saved = std::min(loss.saved, 2 * Mean(span.Series(row, &StepTimes::wait)));
  loss.is_host_bound = 2 * Mean(host_bound) >= loss.saved;
  if (loss.fraction() < kLeastUnsteadyLostFraction || loss.saved < ToSeconds(kLeastLateness))
    return std::nullopt;
  return loss;
}

double LostToImbalance(const StepSpan& span, const Stages& stages, const Loss& loss) {
  const std::vector<double> of_stage = SummedWork(span, stages).of_stage;
  // The step without the extra work, made longer as each stage takes on its part of that.
  const double without = loss.step_time - (loss.slow_time - loss.usual_time);
  if (loss.usual_time == 0) return 0;
  return std::clamp(1 - without * Mean(of_stage) / loss.usual_time / loss.step_time, 0.0,
                    loss.fraction());
}

}  // namespace ncclspy
