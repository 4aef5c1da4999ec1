#include <algorithm>

#include "absl/strings/str_cat.h"
#include "collector/model/call_path.h"
#include "collector/model/wording.h"
#include "collector/report/phrases.h"
#include "collector/report/rank_facts.h"
#include "collector/report/text/sections.h"

namespace ncclspy {
namespace {

// A long path loses its start, so that the line number and the function stay in view.
std::string DescribeFrameWithin(Frame frame, size_t columns) {
  while (frame.module.empty() && PrintedWidth(DescribeFrame(frame)) > columns) {
    const size_t slash = frame.file.find('/', frame.file.starts_with(".../") ? 4 : 1);
    if (slash == std::string::npos) break;
    frame.file.replace(0, slash, "...");
  }
  return DescribeFrame(frame);
}

// In the order of a Python traceback: the user's callers, the user's frame, and one line for all
// that the framework does beneath it.
void PrintStack(Page& page, const Stack& stack, size_t most_frames) {
  const Frame* user = UserFrame(stack);
  if (user == nullptr) return;
  const std::vector<Frame>& frames = MainFrames(stack);
  const std::vector<Author> authors = AuthorsOf(stack);
  const size_t beneath = user - frames.data();
  std::vector<const Frame*> shown = {user};
  for (size_t i = beneath + 1; i < frames.size() && shown.size() < most_frames; ++i) {
    const bool is_bare = frames[i].file.empty() && frames[i].function.empty();
    const bool starts_program = frames[i].function == "_start";
    if (authors[i] >= authors[beneath] && authors[i] != Author::kRuntime && !is_bare &&
        !starts_program)
      shown.push_back(&frames[i]);
  }
  std::ranges::reverse(shown);
  for (const Frame* frame : shown) {
    page.Line({{frame == user ? "  > " : "    ", Ink::kBad},
               {DescribeFrameWithin(*frame, page.width() - 4),
                frame == user ? Ink::kPlace : Ink::kPlain}});
  }
  if (stack.python_is_earlier && !stack.python.empty()) {
    page.Line(
        {{"    ... the last Python line before the call, which another thread made", Ink::kFaint}});
  } else if (most_frames > 1) {
    const size_t lines = most_frames > 3 ? 2 : 1;
    // Wrapping at a space wastes a part of each line.
    const std::string callees =
        DescribeCallees(stack, lines * (page.width() - 6) - (lines - 1) * 32);
    if (!callees.empty()) page.Paragraph({"      "}, {callees, Ink::kFaint}, lines);
  }
}

void PrintRankHeading(Page& page, const Job& job, int rank, const std::string& predicate) {
  const std::string process = DescribeProcess(job, rank);
  page.Paragraph({"  "},
                 {absl::StrCat("rank ", rank, process.empty() ? "" : " (" + process + ")",
                               predicate.empty() ? "" : " ", predicate),
                  Ink::kStrong},
                 2);
}

void PrintInspection(Page& page, const Inspection& inspection, size_t first_stack, size_t most) {
  const std::string activity = DescribeActivity(inspection);
  if (!activity.empty())
    page.Line({{inspection.age == 0 ? "    now " : "    earlier ", Ink::kFaint}, {activity}});
  // A stack wholly inside the runtime says nothing, unless it is a child such as a data loader.
  std::vector<const CurrentStack*> others;
  for (size_t i = first_stack; i < inspection.stacks.size(); ++i) {
    const CurrentStack& current = inspection.stacks[i];
    const Frame* user = current.stack ? UserFrame(*current.stack) : nullptr;
    if (user != nullptr && (current.in_child || !IsFrameworkFrame(*user)))
      others.push_back(&current);
  }
  std::ranges::stable_partition(others, [](auto* s) { return s->is_main_thread || s->in_child; });
  for (size_t i = 0; i < std::min(others.size(), most); ++i) {
    const std::string label = "    " + DescribeThreads(*others[i]) + " at ";
    const size_t room = page.width() - std::min(label.size(), page.width());
    page.Line({{label, Ink::kFaint}, {DescribeStand(*others[i]->stack, room), Ink::kPlace}});
  }
  if (most > 0) page.More(others.size(), most, "current stack");
}

// Without a culprit, a rank that shows where the job stands.
std::optional<int> RankToShow(const DiagnosedJob& diagnosed) {
  const Verdict& verdict = diagnosed.diagnosis.verdict;
  if (!verdict.culprits.empty()) return verdict.culprits.front();
  if (verdict.kind == Kind::kHealthy) return std::nullopt;
  if (verdict.first_divergence) {
    for (const Side& side : verdict.first_divergence->sides) {
      if (side.call && !side.ranks.empty()) return side.ranks.front();
    }
  }
  for (const Wait& wait : verdict.waits) {
    if (!wait.waiting.empty()) return wait.waiting.front();
  }
  for (const Rank& rank : diagnosed.job.ranks) {
    if (InspectionOfRank(diagnosed.job, rank.rank) != nullptr) return rank.rank;
  }
  return std::nullopt;
}

}  // namespace

void PrintCulprits(Page& page, const DiagnosedJob& diagnosed, const TextLimits& limits) {
  const std::optional<int> rank = RankToShow(diagnosed);
  if (!rank) return;
  const Job& job = diagnosed.job;
  const std::vector<int>& culprits = diagnosed.diagnosis.verdict.culprits;
  const Whereabouts where = LocateRank(diagnosed, *rank);
  const bool has_frames = where.stack != nullptr && UserFrame(*where.stack) != nullptr;
  if (!has_frames && (culprits.empty() || job.ProcessOfRank(*rank) == nullptr ||
                      DescribeProcess(job, *rank).empty())) {
    return;
  }
  page.Gap();
  // Singling out one rank must not read as blame.
  if (culprits.empty()) page.Line({{"  no rank is blamed; for example,", Ink::kFaint}});
  PrintRankHeading(page, job, *rank, has_frames ? where.predicate + ":" : "");
  if (has_frames) PrintStack(page, *where.stack, limits.frames);
  if (const Inspection* inspection = InspectionOfRank(job, *rank)) {
    PrintInspection(page, *inspection, where.is_current ? 1 : 0, limits.threads);
  }
  for (size_t i = 1; i < std::min(culprits.size(), limits.culprits); ++i) {
    const std::string process = DescribeProcess(job, culprits[i]);
    page.Line({{absl::StrCat("  also rank ", culprits[i])},
               {process.empty() ? "" : " (" + process + ")"}});
  }
  page.More(culprits.size(), limits.culprits, "culprit");
}

}  // namespace ncclspy
