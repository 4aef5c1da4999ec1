#include "collector/analysis/explain/advise.h"

#include <algorithm>
#include <ranges>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "collector/analysis/activity/occupation.h"
#include "collector/analysis/blame/tie_breakers.h"
#include "collector/analysis/explain/modules.h"
#include "collector/analysis/explain/patterns.h"
#include "collector/analysis/explain/quotes.h"
#include "collector/analysis/explain/steps.h"
#include "collector/model/advice.h"
#include "collector/model/call_path.h"
#include "collector/model/queries.h"
#include "collector/model/wording.h"

namespace ncclspy {
namespace {

// An entry of the catalogue, and what fills its blanks.
struct ChosenAdvice {
  const Advice* advice = nullptr;
  std::vector<int> ranks;
  const Stack* stack = nullptr;
  const SideState* others = nullptr;
  std::string function;  // By default, the one that the user's line called.
  std::string module;
  bool may_be_early = false;
};

const FrameMark* MarkOf(const Frame& frame, const std::vector<FrameMark>& marks) {
  const auto mark = std::ranges::find_if(
      marks, [&](const FrameMark& m) { return IsIn(frame, m.file, m.function); });
  return mark != marks.end() ? &*mark : nullptr;
}

// The outermost frame with one of the marks. The user's files may have a framework's names.
const Frame* MarkedFrame(const Stack* stack, const std::vector<FrameMark>& marks) {
  if (stack == nullptr || stack->python_is_earlier) return nullptr;
  const std::vector<Author> authors = AuthorsOf(*stack);
  for (size_t i = stack->python.size(); i-- > 0;) {
    if (authors[i] != Author::kUser && MarkOf(stack->python[i], marks) != nullptr)
      return &stack->python[i];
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

std::optional<ChosenAdvice> ForLiveStack(const Job& job, const Verdict& verdict) {
  const Process* process =
      verdict.culprits.empty() ? nullptr : job.ProcessOfRank(verdict.culprits.front());
  const Stack* stack = process != nullptr ? MainThreadOf(*process) : nullptr;
  if (stack == nullptr || verdict.raised || verdict.code == Code::kCallExtra ||
      (verdict.kind != Kind::kMissing && verdict.kind != Kind::kInit))
    return std::nullopt;
  ChosenAdvice chosen{&AdviceNamed("stands_still"), {verdict.culprits.front()}, stack};
  for (const Advice& advice : AdviceCatalogue()) {
    if (advice.trigger != Advice::kStandsIn || MarkedFrame(stack, advice.marks) == nullptr)
      continue;
    chosen.advice = &advice;
    return chosen;
  }
  const bool is_at_own_line = std::ranges::count(AuthorsOf(*stack), Author::kUser) > 0;
  return verdict.code == Code::kRankMissing && is_at_own_line ? std::optional(chosen)
                                                              : std::nullopt;
}

// `frame` is the one of `side` that has a mark.
bool IsTriggered(const Advice& advice, const Frame& frame, const SideState& side,
                 const SideState& others) {
  const bool is_shared = MarkedFrame(others.stack(), advice.marks) != nullptr;
  switch (advice.trigger) {
    case Advice::kOneSideIn:
      return !is_shared &&
             (advice.against.empty() || MarkedFrame(others.stack(), advice.against) != nullptr);
    case Advice::kUserCalled:
      return !is_shared && UserLedTo(*side.stack(), frame, others.stack());
    case Advice::kNewLineIn:
      return IsAloneAtLine(side, others) && UserLedTo(*side.stack(), frame, others.stack());
    case Advice::kBothIn:
      return is_shared;
    default:
      return false;
  }
}

std::optional<ChosenAdvice> ForMarks(const Advice& advice, const SideState& side,
                                     const SideState& others) {
  const Frame* frame = MarkedFrame(side.stack(), advice.marks);
  if (frame == nullptr || !IsTriggered(advice, *frame, side, others)) return std::nullopt;
  const std::string known_as(MarkOf(*frame, advice.marks)->known_as);
  return ChosenAdvice{&advice, side.ranks, side.stack(), &others,
                      known_as.empty() ? frame->function : known_as};
}

// What the odd side did comes first. What the rest did is beside the point if the odd side is
// short of backward passes: they are simply still training.
std::optional<ChosenAdvice> ForFramework(const Contrast& contrast) {
  for (const bool of_rest : {false, true}) {
    if (of_rest && LeadInPasses(contrast).value_or(0) < 0) break;
    for (const Advice& advice : AdviceCatalogue()) {
      if (auto chosen = of_rest ? ForMarks(advice, contrast.rest, contrast.odd)
                                : ForMarks(advice, contrast.odd, contrast.rest)) {
        chosen->may_be_early = !of_rest && MayHaveLeftLoop(contrast.odd, contrast.rest);
        return chosen;
      }
    }
  }
  return std::nullopt;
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
           return event.severity == Severity::kError && says_so(event.text) &&
                  (event.ranks.empty() || verdict.culprits.empty() ||
                   NamesACulprit(event, verdict));
         });
}

std::optional<ChosenAdvice> ChooseAdvice(const Job& job, const Contrast& contrast,
                                         Verdict& verdict) {
  const auto named = [&](std::string_view name) {
    return name.empty()
               ? std::optional<ChosenAdvice>()
               : ChosenAdvice{.advice = &AdviceNamed(name),
                              .ranks = contrast.odd.ranks,
                              .stack = contrast.odd.stack(),
                              .others = &contrast.rest,
                              .may_be_early = MayHaveLeftLoop(contrast.odd, contrast.rest)};
  };
  if (DdpMissedGradients(job, verdict)) return named("unused_parameters");
  if (auto chosen = ForLiveStack(job, verdict)) return chosen;
  if (!verdict.next_step.empty() || !SidesTookDifferentWays(verdict)) return std::nullopt;
  const auto is_in_pipeline = [](const SideState& side) {
    return side.stack() != nullptr && IsPipelineTransfer(*side.stack());
  };
  if (verdict.tie_breaker == kStageCount ||
      (is_in_pipeline(contrast.odd) && is_in_pipeline(contrast.rest)))
    return named("pipeline_stages_differ");
  if (auto chosen = ForFramework(contrast)) return chosen;
  if (std::string module = TellModule(job, contrast, verdict); !module.empty())
    return ChosenAdvice{.advice = &AdviceNamed("conditional_module"), .module = std::move(module)};
  if (auto chosen = named(PatternOfSides(job, contrast, verdict))) return chosen;
  return named(PatternOfCycle(job, verdict));
}

std::string LineOf(const Stack* stack) { return UserLine(stack, "that line"); }

std::string BranchOf(const Stack* stack, const Stack* other) {
  if (stack == nullptr || other == nullptr) return LineOf(stack);
  const std::vector<Author> authors = AuthorsOf(*stack);
  for (size_t i = authors.size() - SharedDepth(*stack, *other); i-- > 0;) {
    if (authors[i] == Author::kUser) return FormatLocation(MainFrames(*stack)[i]);
  }
  return LineOf(stack);
}

// Calling a module leads to its hooks, which are not the user's to call.
std::string FunctionCalledBy(const Stack* stack) {
  const Frame* called = stack != nullptr ? CalledFrame(*stack) : nullptr;
  if (called == nullptr) return "the collective";
  return IsModuleCall(*(UserFrame(*stack) - 1)) ? "that module" : called->function;
}

bool UsesDdp(const SideState* side) {
  return side != nullptr && !side->moments.empty() &&
         std::ranges::any_of(side->moments.front().process->stacks,
                             [](const StackRef& stack) { return IsGradientBucket(*stack); });
}

std::string FillIn(const ChosenAdvice& chosen) {
  const std::string text = absl::StrReplaceAll(
      std::string(chosen.advice->text),
      {{"{or early}", chosen.may_be_early ? " " + std::string(AdviceNamed("or_early").text) : ""}});
  const SideState none;
  const SideState& others = chosen.others != nullptr ? *chosen.others : none;
  return absl::StrReplaceAll(
      text,
      {{"{ranks}", FormatRanks(chosen.ranks)},
       {"{Ranks}", Capitalised(FormatRanks(chosen.ranks))},
       {"{Ranks are}", RanksThat(chosen.ranks, "is", "are")},
       {"{others}", FormatRanks(others.ranks)},
       {"{branch}", BranchOf(chosen.stack, others.stack())},
       {"{line}", LineOf(chosen.stack)},
       {"{their line}", LineOf(others.stack())},
       {"{function}", chosen.function.empty() ? FunctionCalledBy(chosen.stack) : chosen.function},
       {"{module}", chosen.module},
       {"{or join}", UsesDdp(chosen.others) ? ", or use DDP's join()" : ""}});
}

}  // namespace

void Advise(const Job& job, const Contrast& contrast, Verdict& verdict) {
  const std::optional<ChosenAdvice> chosen = ChooseAdvice(job, contrast, verdict);
  if (!chosen) return;
  verdict.advice = chosen->advice->name;
  verdict.next_step = FillIn(*chosen);
}

}  // namespace ncclspy
