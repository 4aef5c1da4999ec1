#include "collector/analysis/explain/steps.h"

#include <algorithm>
#include <cstdlib>
#include <set>

#include "absl/strings/str_cat.h"
#include "collector/analysis/match/comparison.h"
#include "collector/model/queries.h"
#include "collector/model/wording.h"

namespace ncclspy {
namespace {

constexpr uint64_t kFewestRounds = 3;

uint32_t OptimizerStepsOf(const Training& training) {
  return training.passes.back().steps_before + (training.passes.back().stepped != 0);
}

// Without an optimizer's word, a pass may be one microbatch of a step. It evidently is in a
// pipeline, and where passes follow each other without a call.
bool PassesLookLikeSteps(const Process& process, const BackwardPass& pass) {
  const auto before = LatestPassAt(*process.training, pass.began - 1);
  if (pass.number < kFewestRounds || !before) return false;
  const auto call = std::ranges::lower_bound(process.calls, before->began, {}, &Call::entered);
  return call != process.calls.end() && call->entered < pass.began &&
         std::ranges::all_of(process.memberships, [](auto& m) { return m.peers.empty(); });
}

// Whether the call is a model's, from a line that also came just before the latest backward pass.
// It then belongs to the next step's forward pass, and not to an evaluation.
bool BeginsNextStep(const SideState& state, const Process& process, const BackwardPass& pass) {
  const auto before = LatestPassAt(*process.training, pass.began - 1);
  if (!state.is_in_forward() || !before) return false;
  const auto from = [&](Nanos time) {
    return std::ranges::lower_bound(process.calls, time, {}, &Call::entered);
  };
  return before->began < pass.began &&
         std::any_of(
             from(before->began), from(pass.began),
             [&](const Call& call) { return SiteOf(process, &call) == state.stack()->site; });
}

std::optional<Step> StepByTraining(const SideState& state, const SideState::Moment& moment) {
  const Training& training = *moment.process->training;
  const auto pass = LatestPassAt(training, moment.time);
  if (!pass || pass->number == 0) return std::nullopt;
  const bool has_optimizer = OptimizerStepsOf(training) > 0;
  if (!has_optimizer && (!PassesLookLikeSteps(*moment.process, *pass) || state.stack() == nullptr))
    return std::nullopt;
  const Step step =
      has_optimizer
          ? Step{uint64_t{pass->steps_before} + 1, pass->stepped != 0, Step::kOptimizerSteps}
          : Step{pass->number, !state.is_in_backward(), Step::kBackwardPasses};
  return step.is_over && BeginsNextStep(state, *moment.process, *pass)
             ? Step{step.number + 1, false, step.counted_by}
             : step;
}

// A period counts only if it has held since the start, and repeats no call within itself. Layers
// within a step look just like steps between evaluations, so a period that nests is left alone.
std::optional<Step> StepByPeriod(const Job& job, const Member& member, uint64_t index) {
  constexpr uint64_t kLongestPeriod = 256, kLongestStartUp = 1024;
  const Process& process = job.ProcessOf(member);
  const Sequence& calls = job.MembershipOf(member).collectives;
  if (index < 2 ||
      std::min(calls.sites().exact_through, calls.arguments().exact_through) < index - 1)
    return std::nullopt;
  const auto kind_at = [&](uint64_t i) {
    const Call* call = calls.arguments().At(i);
    return std::pair(SiteOf(process, calls.sites().At(i)), call != nullptr ? call->count : 0);
  };
  std::set<std::pair<uint64_t, uint64_t>> round;
  uint64_t i = index - 1;
  while (i > 0 && round.size() <= kLongestPeriod && round.insert(kind_at(i)).second) --i;
  const uint64_t period = round.size();
  if (i == 0 || period < 2 || kind_at(i) != kind_at(index - 1)) return std::nullopt;
  uint64_t start = 1;
  while (start < kLongestStartUp && !round.contains(kind_at(start))) ++start;
  if (start + kFewestRounds * period > index) return std::nullopt;
  const auto breaks = [&](const History& history, auto same) {
    return FirstDifference(history, history, start, index - 1 - period,
                           static_cast<int64_t>(period), same)
        .has_value();
  };
  const auto same_site = [&](const Call& a, const Call& b) {
    return SiteOf(process, &a) == SiteOf(process, &b);
  };
  if (breaks(calls.sites(), same_site) || breaks(calls.arguments(), Agree)) return std::nullopt;
  return Step{(index - start) / period + 1, false, Step::kRoundsOfCalls, period};
}

std::optional<Step> StepOf(const Job& job, const SideState& state) {
  if (state.moments.empty()) return std::nullopt;
  const SideState::Moment& first = state.moments.front();
  if (first.process->training->passes.empty()) {
    return first.member != nullptr && IsCollective(state.call->call.op)
               ? StepByPeriod(job, *first.member, state.call->call.index)
               : std::nullopt;
  }
  const std::optional<Step> step = StepByTraining(state, first);
  const auto agrees = [&](const auto& moment) { return StepByTraining(state, moment) == step; };
  return std::ranges::all_of(state.moments, agrees) ? step : std::nullopt;
}

const SideState& SideThatCounts(const Contrast& contrast) {
  return contrast.rest.call ? contrast.rest : contrast.odd;
}

// The culprit's step, if it is just before or after the others'. Any other count only shows that
// it has skipped steps. Within a model's forward pass, a new line does not mean another step.
std::optional<Step> NeighbouringStep(const Job& job, const Contrast& contrast,
                                     const Verdict& verdict) {
  const auto& [odd, rest] = contrast;
  if (!verdict.step || !odd.call || !rest.call || verdict.culprits.empty() ||
      (odd.is_in_forward() && rest.is_in_forward()))
    return std::nullopt;
  const std::optional<Step> own = StepOf(job, odd);
  const Step& step = *verdict.step;
  const Step neighbour{step.is_over ? step.number + 1 : step.number - 1, !step.is_over,
                       step.counted_by};
  return own == neighbour ? own : std::nullopt;
}

std::string DescribeStep(const Step& step) {
  return (step.is_over ? "after step " : "in step ") + FormatCount(step.number);
}

std::string WhatIsCounted(const Step& step) {
  return step.counted_by == Step::kOptimizerSteps ? "the optimizer steps"
         : step.counted_by == Step::kBackwardPasses
             ? "the backward passes"
             : absl::StrCat("the rounds of ", step.period, " calls");
}

}  // namespace

std::optional<int64_t> LeadInPasses(const Contrast& contrast) {
  const std::optional<uint32_t> odd = contrast.odd.backward_passes;
  const std::optional<uint32_t> rest = contrast.rest.backward_passes;
  if (!odd || !rest) return std::nullopt;
  // One step's worth, where gradients accumulate.
  const Training& training = *contrast.rest.moments.front().process->training;
  const int64_t steps = OptimizerStepsOf(training);
  const int64_t most = steps == 0 ? 1 : (training.passes.back().number + steps - 1) / steps;
  const int64_t lead = int64_t{*odd} - *rest;
  return std::abs(lead) <= most ? std::optional(lead) : std::nullopt;
}

std::optional<Step> FindStep(const Job& job, const Contrast& contrast, const Verdict& verdict) {
  const bool is_range = verdict.first_divergence && verdict.first_divergence->last_index;
  return is_range ? std::nullopt : StepOf(job, SideThatCounts(contrast));
}

void TellStep(const Job& job, const Contrast& contrast, Verdict& verdict) {
  const bool is_transfer = verdict.first_divergence && verdict.first_divergence->sender;
  // A rank that is merely late is bound to be behind.
  if (!is_transfer && verdict.code != Code::kRankMissing && verdict.kind != Kind::kCrashed &&
      LeadInPasses(contrast).value_or(0) != 0) {
    const uint32_t passes = contrast.odd.backward_passes.value_or(0);
    verdict.reasons.push_back(absl::StrCat(
        "By then ", FormatRanks(contrast.odd.ranks), " had begun ", FormatCount(passes),
        passes == 1 ? " backward pass, and " : " backward passes, and ",
        FormatRanks(contrast.rest.ranks), " had begun ",
        FormatCount(contrast.rest.backward_passes.value_or(0)), "."));
  }
  if (!verdict.step) return;
  const std::optional<Step> own = NeighbouringStep(job, contrast, verdict);
  std::string when = ", " + DescribeStep(own.value_or(*verdict.step));
  if (own) {
    absl::StrAppend(
        &when,
        verdict.step->is_over ? "; the others had ended step " : "; the others were in step ",
        FormatCount(verdict.step->number));
  }
  // What follows a crash's semicolon is about an earlier call.
  const size_t end =
      std::min(verdict.kind == Kind::kCrashed ? verdict.summary.find(';') : verdict.summary.npos,
               verdict.summary.size() - verdict.summary.ends_with('.'));
  verdict.summary.insert(end, when);
  verdict.reasons.push_back(
      absl::StrCat("Steps are ", WhatIsCounted(*verdict.step),
                   own ? "" : " of " + FormatRanks(SideThatCounts(contrast).ranks),
                   " in this run, counted from 1."));
}

}  // namespace ncclspy
