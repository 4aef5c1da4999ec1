#include "collector/analysis/explain/patterns.h"

#include <algorithm>
#include <ranges>

#include "collector/analysis/explain/modules.h"
#include "collector/analysis/explain/steps.h"
#include "collector/analysis/match/comparison.h"
#include "collector/model/call_path.h"
#include "collector/model/queries.h"

namespace ncclspy {
namespace {

// How often the first rank of `side` has called from there. Empty if some calls went uncounted.
std::optional<uint64_t> CallsFrom(const SideState& side, const Stack* stack) {
  const Process* process = side.moments.empty() ? nullptr : side.moments.front().process;
  if (stack == nullptr || process == nullptr || !process->has(Facet::kEveryCall) ||
      !process->losses.empty())
    return std::nullopt;
  uint64_t calls = 0;
  for (const Membership& membership : process->memberships) {
    for (const SiteCount& count : membership.site_counts) {
      if (count.stack != kNoStack && process->stacks[count.stack]->site == stack->site)
        calls += count.calls;
    }
  }
  return calls;
}

// Whether the side calls from its line in nearly every step.
bool IsRoutine(const SideState& side, const Verdict& verdict) {
  const uint64_t steps = verdict.step ? verdict.step->number : side.backward_passes.value_or(0);
  return side.is_in_backward() ||
         (steps > 2 && 4 * CallsFrom(side, side.stack()).value_or(0) >= 3 * steps);
}

// Whether its call goes on a run of calls from one line, other than for a module that has run.
bool MayBeOneMoreLayer(const Job& job, const SideState& side) {
  const SideState::Moment& moment = side.moments.front();
  if (moment.member == nullptr || !side.call) return true;
  const uint64_t index = side.call->call.index;
  const History& sites = job.MembershipOf(*moment.member).collectives.sites();
  const auto repeats = [&](uint64_t back) {
    return SiteOf(*moment.process, sites.At(index - back)) == side.stack()->site;
  };
  return repeats(1) && repeats(2) && !GathersModuleAgain(job, *moment.member, index);
}

// The odd side had begun fewer backward passes than the rest.
std::string_view PatternOfLag(const Job& job, const Contrast& contrast, const Verdict& verdict) {
  const auto& [odd, rest] = contrast;
  if (!IsRoutine(odd, verdict)) return IsAloneAtLine(odd, rest) ? "lone_call" : "arrived_early";
  const bool skipped = rest.is_in_backward() && !odd.is_in_backward() &&
                       verdict.code != Code::kCallExtra && !MayBeOneMoreLayer(job, odd);
  return skipped ? "skipped_backward" : "";
}

std::string_view PatternOfCounts(const Job& job, const Contrast& contrast, const Verdict& verdict) {
  const auto& [odd, rest] = contrast;
  const std::optional<int64_t> lead = LeadInPasses(contrast);
  const bool has_left =
      verdict.code == Code::kRankExitedEarly || verdict.code == Code::kRankInTeardown;
  if (has_left) return lead.value_or(0) < 0 ? "finished_short" : "";
  if (odd.stack() == nullptr) return "";
  if (rest.stack() == nullptr) return IsAloneAtLine(odd, rest) ? "lone_call" : "";
  if (!lead) return "";
  if (*lead < 0) return PatternOfLag(job, contrast, verdict);
  if (IsGradientBucket(*rest.stack()))
    return *lead == 0 && !odd.is_in_backward() ? "bucket_not_reduced" : "";
  if (IsAloneAtLine(odd, rest) && !odd.is_in_backward()) return "lone_call";
  if (!IsRoutine(odd, verdict) || rest.is_in_backward()) return "";
  if (!IsRoutine(rest, verdict)) return "went_on_training";
  return *lead > 0 ? "skipped_call" : "";
}

bool IsInShardingHook(const Stack& stack) {
  return PassesThrough(stack, "/torch/distributed/fsdp/", "_pre_forward") ||
         PassesThrough(stack, "/deepspeed/runtime/zero/", "pre_sub_module_forward_function");
}

// Both are fetching a module's shards, for different lines of one model's forward pass.
bool RunDifferentLayers(const Stack& odd, const Stack& rest) {
  const auto shared =
      std::span(odd.python).last(std::min(SharedDepth(odd, rest), odd.python.size()));
  return IsInShardingHook(odd) && IsInShardingHook(rest) &&
         FormatLocation(*UserFrame(odd)) != FormatLocation(*UserFrame(rest)) &&
         std::ranges::any_of(shared, IsModuleCall);
}

bool ShapesDiffer(const CallView& odd, const CallView& rest) {
  return odd.stack->site == rest.stack->site && odd.stack->site != 0 &&
         !odd.stack->python_is_earlier && !IsInBackwardPass(*odd.stack) &&
         !IsInShardingHook(*odd.stack) && Compare(odd.call, rest.call) == Difference::kCount;
}

// PyTorch puts even a single transfer in a group, so under it only the stack tells.
bool IsUngroupedTransfer(const std::optional<CallView>& view) {
  if (!view || !IsSendOrRecv(view->call.op)) return false;
  if (!view->stack || !PassesThrough(*view->stack, "/distributed_c10d.py"))
    return view->call.group == 0;
  return !PassesThrough(*view->stack, "/distributed_c10d.py", "batch_isend_irecv");
}

}  // namespace

bool IsAloneAtLine(const SideState& side, const SideState& others) {
  constexpr uint64_t kCallsOfOneVisit = 2;  // As DDP broadcasts its buffers of two types.
  return CallsFrom(others, side.stack()) == 0 &&
         CallsFrom(side, side.stack()).value_or(UINT64_MAX) <= kCallsOfOneVisit;
}

bool MayHaveLeftLoop(const SideState& side, const SideState& others) {
  return others.is_in_backward() || others.is_in_forward() ||
         CallsFrom(others, others.stack()).value_or(0) >
             2 * CallsFrom(side, side.stack()).value_or(1);
}

std::string_view PatternOfSides(const Job& job, const Contrast& contrast, const Verdict& verdict) {
  const auto& [odd, rest] = contrast;
  if (odd.call && rest.call && odd.call->stack && rest.call->stack) {
    if (RunDifferentLayers(*odd.stack(), *rest.stack())) return "conditional_layer";
    if (ShapesDiffer(*odd.call, *rest.call)) return "shapes_differ";
  }
  return verdict.culprits.empty() ? "" : PatternOfCounts(job, contrast, verdict);
}

std::string_view PatternOfCycle(const Job& job, const Verdict& verdict) {
  auto cycle = verdict.waits | std::views::filter(&Wait::in_cycle);
  const auto is_on_nccl = [&](const Wait& wait) {
    return job.communicators[wait.communicator].backend == Backend::kNccl;
  };
  if (cycle.empty()) return "";
  if (std::ranges::all_of(cycle, [](const Wait& wait) { return IsUngroupedTransfer(wait.call); }))
    return "crossing_transfers";
  return std::ranges::any_of(cycle, is_on_nccl) && !std::ranges::all_of(cycle, is_on_nccl)
             ? "other_backend"
             : "";
}

}  // namespace ncclspy
