#include "collector/analysis/explain/advise.h"

#include <algorithm>
#include <ranges>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "collector/analysis/activity/occupation.h"
#include "collector/analysis/blame/tie_breakers.h"
#include "collector/analysis/explain/modules.h"
#include "collector/analysis/explain/steps.h"
#include "collector/analysis/match/comparison.h"
#include "collector/model/advice.h"
#include "collector/model/call_path.h"
#include "collector/model/queries.h"
#include "collector/model/wording.h"

namespace ncclspy {
namespace {

// An entry of the catalogue, and what fills its blanks.
struct Counsel {
  const Advice* advice = nullptr;
  std::vector<int> ranks;
  const Stack* stack = nullptr;
  const Conduct* others = nullptr;
  std::string function;  // By default, the one that the user's line called.
  std::string module;
};
using MaybeCounsel = std::optional<Counsel>;

const FrameMark* MarkOf(const Frame& frame, const std::vector<FrameMark>& marks) {
  const auto mark = std::ranges::find_if(
      marks, [&](const FrameMark& m) { return IsIn(frame, m.file, m.function); });
  return mark != marks.end() ? &*mark : nullptr;
}

// The outermost frame with one of the marks.
const Frame* MarkedFrame(const Stack* stack, const std::vector<FrameMark>& marks) {
  if (stack == nullptr || stack->python_is_earlier) return nullptr;
  for (const Frame& frame : stack->python | std::views::reverse) {
    if (MarkOf(frame, marks) != nullptr) return &frame;
  }
  return nullptr;
}

// Whether it is the user's code, and not a framework's own loop, that led to `frame` on this side
// alone. What a helper thread runs was asked for by its rank.
bool UserLedTo(const Stack& stack, const Frame& frame, const Stack* other) {
  const std::vector<Author> authors = AuthorsOf(stack);
  const size_t shared = other != nullptr ? SharedDepth(stack, *other) : 0;
  const auto callers = std::span(authors).first(authors.size() - shared);
  const auto inner = std::min<size_t>(&frame - stack.python.data(), callers.size());
  return std::ranges::count(authors, Author::kUser) == 0 ||
         std::ranges::count(callers.subspan(inner), Author::kUser) > 0;
}

MaybeCounsel ForLiveStack(const Job& job, const Verdict& verdict) {
  const Process* process =
      verdict.culprits.empty() ? nullptr : job.ProcessOfRank(verdict.culprits.front());
  const Stack* stack = process != nullptr ? MainThreadOf(*process) : nullptr;
  if (stack == nullptr || verdict.raised || verdict.code == Code::kCallExtra ||
      (verdict.kind != Kind::kMissing && verdict.kind != Kind::kInit))
    return std::nullopt;
  Counsel counsel{&AdviceNamed("stands_still"), {verdict.culprits.front()}, stack};
  for (const Advice& advice : AdviceCatalogue()) {
    if (advice.trigger != Advice::kStandsIn || MarkedFrame(stack, advice.marks) == nullptr)
      continue;
    counsel.advice = &advice;
    return counsel;
  }
  const bool is_at_own_line = std::ranges::count(AuthorsOf(*stack), Author::kUser) > 0;
  return verdict.code == Code::kRankMissing && is_at_own_line ? MaybeCounsel(counsel)
                                                              : std::nullopt;
}

MaybeCounsel ForMarks(const Advice& advice, const Conduct& side, const Conduct& others) {
  const Frame* frame = MarkedFrame(side.stack(), advice.marks);
  if (frame == nullptr) return std::nullopt;
  const bool is_shared = MarkedFrame(others.stack(), advice.marks) != nullptr;
  const bool applies =
      advice.trigger == Advice::kBothIn ? is_shared
      : advice.trigger == Advice::kUserCalled
          ? !is_shared && UserLedTo(*side.stack(), *frame, others.stack())
          : advice.trigger == Advice::kOneSideIn && !is_shared &&
                (advice.against.empty() || MarkedFrame(others.stack(), advice.against) != nullptr);
  if (!applies) return std::nullopt;
  const std::string known_as(MarkOf(*frame, advice.marks)->known_as);
  return Counsel{&advice, side.ranks, side.stack(), &others,
                 known_as.empty() ? frame->function : known_as};
}

// What the odd side did comes first. What the rest did is beside the point if the odd side is
// short of backward passes: they are simply still training.
MaybeCounsel ForFramework(const Contrast& contrast) {
  for (const bool of_rest : {false, true}) {
    if (of_rest && LeadInPasses(contrast).value_or(0) < 0) break;
    for (const Advice& advice : AdviceCatalogue()) {
      if (auto counsel = of_rest ? ForMarks(advice, contrast.rest, contrast.odd)
                                 : ForMarks(advice, contrast.odd, contrast.rest))
        return counsel;
    }
  }
  return std::nullopt;
}

// How often the first rank of `side` has called from there. Empty if some calls went uncounted.
std::optional<uint64_t> CallsFrom(const Conduct& side, const Stack& stack) {
  const Process* process = side.moments.empty() ? nullptr : side.moments.front().process;
  if (process == nullptr || !process->has(Facet::kEveryCall) || !process->losses.empty())
    return std::nullopt;
  uint64_t calls = 0;
  for (const Membership& membership : process->memberships) {
    for (const SiteCount& count : membership.site_counts) {
      if (count.stack != kNoStack && process->stacks[count.stack]->site == stack.site)
        calls += count.calls;
    }
  }
  return calls;
}

// Whether the side calls from its line in nearly every step.
bool IsRoutine(const Conduct& side, const Verdict& verdict) {
  const uint64_t steps = verdict.step ? verdict.step->number : side.backward_passes.value_or(0);
  return side.is_in_backward() ||
         (steps > 2 && 4 * CallsFrom(side, *side.stack()).value_or(0) >= 3 * steps);
}

// Whether its call goes on a run of calls from one line.
bool MayBeOneMoreLayer(const Conduct& side) {
  const Conduct::Moment& moment = side.moments.front();
  if (moment.member == nullptr) return true;
  const History& sites = moment.process->memberships[moment.member->membership].collectives.sites;
  const auto repeats = [&](uint64_t back) {
    return SiteOf(*moment.process, sites.At(side.call->call.index - back)) == side.stack()->site;
  };
  return repeats(1) && repeats(2);
}

// The name of the advice that the sides' counts call for, if any.
std::string_view PatternOf(const Contrast& contrast, const Verdict& verdict) {
  const auto& [odd, rest] = contrast;
  if (odd.stack() == nullptr || verdict.culprits.empty()) return "";
  const bool is_lone = CallsFrom(rest, *odd.stack()) == 0 && CallsFrom(odd, *odd.stack()) <= 2;
  if (rest.stack() == nullptr) return is_lone ? "lone_call" : "";
  const std::optional<int64_t> lead = LeadInPasses(contrast);
  if (!lead) return "";
  const bool is_routine = IsRoutine(odd, verdict);
  if (*lead < 0) {
    if (is_routine) {
      const bool skipped = rest.is_in_backward() && !odd.is_in_backward() &&
                           verdict.code != Code::kCallExtra && !MayBeOneMoreLayer(odd);
      return skipped ? "skipped_backward" : "";
    }
    return is_lone ? "lone_call_or_early_end" : "arrived_early";
  }
  if (IsGradientBucket(*rest.stack()))
    return *lead == 0 && !odd.is_in_backward() ? "bucket_not_reduced" : "";
  if (is_lone) return IsRoutine(rest, verdict) ? "lone_call_or_early_end" : "lone_call";
  if (!is_routine) return "";
  if (rest.is_in_backward()) return "";
  if (!IsRoutine(rest, verdict)) return "went_on_training";
  return *lead > 0 ? "skipped_call" : "";
}

bool ShapesDiffer(const Contrast& contrast) {
  const Stack* odd = contrast.odd.stack();
  const Stack* rest = contrast.rest.stack();
  return odd != nullptr && rest != nullptr && odd->site == rest->site && odd->site != 0 &&
         !odd->python_is_earlier && !contrast.odd.is_in_backward() &&
         !PassesThrough(*odd, "/torch/distributed/fsdp/") &&
         Compare(contrast.odd.call->call, contrast.rest.call->call) == Difference::kCount;
}

// PyTorch puts even a single transfer in a group, so under it only the stack tells.
bool IsUngroupedTransfer(const std::optional<CallView>& view) {
  if (!view || !IsSendOrRecv(view->call.op)) return false;
  if (!view->stack || !PassesThrough(*view->stack, "/distributed_c10d.py"))
    return view->call.group == 0;
  return !PassesThrough(*view->stack, "/distributed_c10d.py", "batch_isend_irecv");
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

bool SidesTookDifferentWays(const Verdict& verdict) {
  constexpr Code kCodes[] = {Code::kCallMismatch, Code::kCallSkipped,     Code::kCallExtra,
                             Code::kDeadlock,     Code::kRankExitedEarly, Code::kRankInTeardown};
  return std::ranges::count(kCodes, verdict.code) > 0;
}

bool DdpMissedGradients(const Job& job, const Verdict& verdict) {
  const auto says_so = [](const std::string& text) {
    return text.find("Expected to have finished reduction") != text.npos;
  };
  return (verdict.raised && says_so(verdict.raised->exception.message)) ||
         std::ranges::any_of(job.events, [&](const Event& event) {
           return event.severity == Severity::kError && says_so(event.text);
         });
}

MaybeCounsel ChooseCounsel(const Job& job, const Contrast& contrast, Verdict& verdict) {
  const auto named = [&](std::string_view name) {
    return name.empty() ? MaybeCounsel()
                        : Counsel{&AdviceNamed(name), contrast.odd.ranks, contrast.odd.stack(),
                                  &contrast.rest};
  };
  if (DdpMissedGradients(job, verdict)) return named("unused_parameters");
  if (auto counsel = ForLiveStack(job, verdict)) return counsel;
  if (!verdict.next_step.empty() || !SidesTookDifferentWays(verdict)) return std::nullopt;
  const auto is_in_pipeline = [](const Conduct& side) {
    return side.stack() != nullptr && IsPipelineTransfer(*side.stack());
  };
  if (verdict.tie_breaker == kStageCount ||
      (is_in_pipeline(contrast.odd) && is_in_pipeline(contrast.rest)))
    return named("pipeline_stages_differ");
  if (auto counsel = ForFramework(contrast)) return counsel;
  if (auto counsel = named(PatternOf(contrast, verdict))) return counsel;
  if (std::string module = TellModule(job, contrast, verdict); !module.empty())
    return Counsel{.advice = &AdviceNamed("conditional_module"), .module = std::move(module)};
  return named(ShapesDiffer(contrast) ? "shapes_differ" : PatternOfCycle(job, verdict));
}

std::string LineOf(const Stack* stack) {
  const Frame* frame = stack != nullptr ? UserFrame(*stack) : nullptr;
  return frame != nullptr ? FormatLocation(*frame) : "that line";
}

std::string BranchOf(const Stack* stack, const Stack* other) {
  if (stack == nullptr || other == nullptr) return LineOf(stack);
  const std::vector<Author> authors = AuthorsOf(*stack);
  for (size_t i = authors.size() - SharedDepth(*stack, *other); i-- > 0;) {
    if (authors[i] == Author::kUser) return FormatLocation(MainFrames(*stack)[i]);
  }
  return LineOf(stack);
}

bool UsesDdp(const Conduct* side) {
  return side != nullptr && !side->moments.empty() &&
         std::ranges::any_of(side->moments.front().process->stacks,
                             [](const StackRef& stack) { return IsGradientBucket(*stack); });
}

std::string FillIn(const Counsel& counsel) {
  const Frame* called = counsel.stack != nullptr ? CalledFrame(*counsel.stack) : nullptr;
  const Conduct none;
  const Conduct& others = counsel.others != nullptr ? *counsel.others : none;
  return absl::StrReplaceAll(
      std::string(counsel.advice->text),
      {{"{ranks}", FormatRanks(counsel.ranks)},
       {"{Ranks}", Capitalised(FormatRanks(counsel.ranks))},
       {"{Ranks are}", RanksThat(counsel.ranks, "is", "are")},
       {"{others}", FormatRanks(others.ranks)},
       {"{branch}", BranchOf(counsel.stack, others.stack())},
       {"{line}", LineOf(counsel.stack)},
       {"{their line}", LineOf(others.stack())},
       {"{function}", !counsel.function.empty() ? counsel.function
                      : called != nullptr       ? called->function
                                                : "the collective"},
       {"{module}", counsel.module},
       {"{or join}", UsesDdp(counsel.others) ? ", or use DDP's join()" : ""}});
}

}  // namespace

void Advise(const Job& job, const Contrast& contrast, Verdict& verdict) {
  const MaybeCounsel counsel = ChooseCounsel(job, contrast, verdict);
  if (!counsel) return;
  verdict.advice = counsel->advice->name;
  verdict.next_step = FillIn(*counsel);
}

}  // namespace ncclspy
