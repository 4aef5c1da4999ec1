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
struct Counsel {
  const Advice* advice = nullptr;
  std::vector<int> ranks;
  const Stack* stack = nullptr;
  const Conduct* others = nullptr;
  std::string function;  // By default, the one that the user's line called.
  std::string module;
  bool may_be_early = false;
};
using MaybeCounsel = std::optional<Counsel>;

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
      : advice.trigger == Advice::kNewLineIn
          ? IsAloneAtLine(side, others) && UserLedTo(*side.stack(), *frame, others.stack())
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
                                 : ForMarks(advice, contrast.odd, contrast.rest)) {
        counsel->may_be_early = !of_rest && MayHaveLeftLoop(contrast.odd, contrast.rest);
        return counsel;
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

MaybeCounsel ChooseCounsel(const Job& job, const Contrast& contrast, Verdict& verdict) {
  const auto named = [&](std::string_view name) {
    return name.empty() ? MaybeCounsel()
                        : Counsel{.advice = &AdviceNamed(name),
                                  .ranks = contrast.odd.ranks,
                                  .stack = contrast.odd.stack(),
                                  .others = &contrast.rest,
                                  .may_be_early = MayHaveLeftLoop(contrast.odd, contrast.rest)};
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
  if (std::string module = TellModule(job, contrast, verdict); !module.empty())
    return Counsel{.advice = &AdviceNamed("conditional_module"), .module = std::move(module)};
  if (auto counsel = named(PatternOfSides(job, contrast, verdict))) return counsel;
  return named(PatternOfCycle(job, verdict));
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

// Calling a module leads to its hooks, which are not the user's to call.
std::string FunctionCalledBy(const Stack* stack) {
  const Frame* called = stack != nullptr ? CalledFrame(*stack) : nullptr;
  if (called == nullptr) return "the collective";
  return IsModuleCall(*(UserFrame(*stack) - 1)) ? "that module" : called->function;
}

bool UsesDdp(const Conduct* side) {
  return side != nullptr && !side->moments.empty() &&
         std::ranges::any_of(side->moments.front().process->stacks,
                             [](const StackRef& stack) { return IsGradientBucket(*stack); });
}

std::string FillIn(const Counsel& counsel) {
  const std::string text = absl::StrReplaceAll(
      std::string(counsel.advice->text),
      {{"{or early}",
        counsel.may_be_early ? " " + std::string(AdviceNamed("or_early").text) : ""}});
  const Conduct none;
  const Conduct& others = counsel.others != nullptr ? *counsel.others : none;
  return absl::StrReplaceAll(
      text, {{"{ranks}", FormatRanks(counsel.ranks)},
             {"{Ranks}", Capitalised(FormatRanks(counsel.ranks))},
             {"{Ranks are}", RanksThat(counsel.ranks, "is", "are")},
             {"{others}", FormatRanks(others.ranks)},
             {"{branch}", BranchOf(counsel.stack, others.stack())},
             {"{line}", LineOf(counsel.stack)},
             {"{their line}", LineOf(others.stack())},
             {"{function}",
              counsel.function.empty() ? FunctionCalledBy(counsel.stack) : counsel.function},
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
