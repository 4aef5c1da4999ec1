#include <algorithm>
#include <span>

#include "absl/strings/str_cat.h"
#include "collector/model/call_path.h"
#include "collector/model/wording.h"
#include "collector/report/phrases.h"
#include "collector/report/safe_text.h"
#include "collector/report/selection.h"
#include "collector/report/text/sections.h"

namespace ncclspy {
namespace {

constexpr size_t kRangesInCell = 3;

bool HasCycle(const Verdict& verdict) {
  return std::ranges::any_of(verdict.waits, &Wait::in_cycle);
}

// In a deadlock of order the sides made equal calls, and showing those would only puzzle.
bool CycleSaysItAll(const Verdict& verdict) {
  if (!HasCycle(verdict) || !verdict.first_divergence) return false;
  const std::vector<Side>& sides = verdict.first_divergence->sides;
  return std::ranges::all_of(sides, [&](const Side& side) {
    return side.call && side.note.empty() && Describe(*side.call) == Describe(*sides[0].call);
  });
}

// A lone wait at the divergence says nothing that the sides do not.
bool SidesShowTheWaits(const Verdict& verdict) {
  if (!verdict.first_divergence) return false;
  return std::ranges::all_of(verdict.waits, [&](const Wait& wait) {
    return !wait.in_cycle && !wait.awaited.empty() &&
           wait.communicator == verdict.first_divergence->communicator &&
           (!wait.call || wait.call->call.index == verdict.first_divergence->index);
  });
}

std::string DescribeOffset(const std::optional<Nanos>& time) {
  if (!time) return "";
  if (*time == 0) return "0";
  return (*time > 0 ? "+" : "") + FormatDuration(*time);
}

// Where room is short, the type and the reduction go before the progress does.
std::string DescribeCell(const Timeline::Row& row, size_t column, size_t width) {
  std::optional<CallView> cell = row.cells[column];
  if (!cell) return "-";
  const Progress progress = cell->call.progress;
  const bool is_news =
      progress != Progress::kUnknown && std::ranges::any_of(row.cells, [](const auto& other) {
        return other && IsPending(other->call.progress);
      });
  const std::string state = is_news ? absl::StrCat(" (", Name(progress), ")") : "";
  if (cell->call.op == Op::kUnknown) return "a call" + state;
  if (Describe(*cell).size() + state.size() > width) {
    cell->call.dtype = DataType::kUnknown;
    cell->call.reduction = Reduction::kUnknown;
  }
  return Describe(*cell) + state;
}

// The rows nearest the marked one, or the last ones.
std::span<const Timeline::Row> RowsToShow(const Timeline& timeline, size_t most) {
  const size_t count = std::min(timeline.rows.size(), most);
  const size_t marked =
      std::ranges::find(timeline.rows, true, &Timeline::Row::marked) - timeline.rows.begin();
  const size_t first = std::min(marked - std::min(marked, count / 2), timeline.rows.size() - count);
  return std::span(timeline.rows).subspan(first, count);
}

Pieces TimelineLine(const Timeline::Row& row, size_t columns, size_t cell_width) {
  Pieces line = {
      {absl::StrCat(row.marked ? "> #" : "  #", row.index), row.marked ? Ink::kBad : Ink::kFaint},
      {DescribeOffset(row.time), Ink::kFaint}};
  const auto cells = FirstOf(row.cells, columns);
  for (size_t i = 0; i < cells.size(); ++i) {
    if (i > 0 && cells[i] && cells[i]->call.op != Op::kUnknown &&
        DescribeCell(row, i, SIZE_MAX) == DescribeCell(row, i - 1, SIZE_MAX)) {
      line.push_back({"same", Ink::kFaint});
    } else {
      line.push_back({Clipped(DescribeCell(row, i, cell_width), cell_width),
                      row.marked ? Ink::kStrong : Ink::kPlain});
    }
  }
  return line;
}

}  // namespace

void PrintSides(Page& page, const DiagnosedJob& diagnosed, const TextLimits& limits) {
  const Verdict& verdict = diagnosed.diagnosis.verdict;
  if (!verdict.first_divergence || verdict.first_divergence->sides.empty() ||
      CycleSaysItAll(verdict))
    return;
  const Divergence& divergence = *verdict.first_divergence;
  page.Gap();
  if (divergence.index > 0 &&
      verdict.summary.find(absl::StrCat("#", divergence.index)) == std::string::npos) {
    page.Line({{"  at " + DescribePosition(diagnosed.job, divergence), Ink::kFaint}});
  }
  const std::span<const Side> sides = FirstOf(divergence.sides, limits.sides);
  std::vector<std::string> labels;
  size_t margin = std::string_view("  both sides").size();
  for (const Side& side : sides) {
    labels.push_back((side.diverged ? "> " : "  ") + FormatRanks(side.ranks, kRangesInCell));
    margin = std::max(margin, labels.back().size());
  }
  const PartingPaths paths =
      DescribeSidePaths(verdict, sides, page.width() - std::min(margin + 2, page.width() / 2));
  std::vector<Pieces> rows;
  if (!paths.shared.empty())
    rows.push_back({{absl::StrCat("  ", NameAllSides(sides.size()))}, {paths.shared, Ink::kPlace}});
  for (size_t i = 0; i < sides.size(); ++i) {
    Pieces& row = rows.emplace_back();
    row.push_back({labels[i], sides[i].diverged ? Ink::kBad : Ink::kPlain});
    const Piece call = {DescribeSideCall(diagnosed, sides[i]), Ink::kStrong};
    // A side that made no call says that first.
    const bool is_absent = !sides[i].call && WaitInsteadOfCall(verdict, sides[i]) == nullptr;
    if (is_absent || paths.own[i].empty()) {
      row.insert(row.end(), {call,
                             {is_absent ? paths.own[i] : sides[i].note,
                              is_absent ? Ink::kPlace : Ink::kPlain}});
    } else {
      row.push_back({paths.own[i], Ink::kPlace});
      rows.push_back({{}, call, {sides[i].note}});
    }
  }
  page.HangingLines(rows);
  page.More(divergence.sides.size(), sides.size(), "side");
}

void PrintWaits(Page& page, const DiagnosedJob& diagnosed, const TextLimits& limits) {
  const Verdict& verdict = diagnosed.diagnosis.verdict;
  if (verdict.waits.empty() || SidesShowTheWaits(verdict)) return;
  const bool has_cycle = HasCycle(verdict);
  std::vector<Pieces> rows;
  const std::vector<const Wait*> waits = LeadingWaits(verdict, limits.waits);
  std::vector<const Stack*> stacks;
  stacks.reserve(waits.size());
  for (const Wait* wait : waits) stacks.push_back(wait->call ? wait->call->stack.get() : nullptr);
  const std::vector<std::string> sites = DescribeSitesApart(stacks, page.width() * 3 / 5);
  rows.reserve(waits.size());
  for (const Wait* wait : waits) {
    rows.push_back({{(wait->in_cycle ? "> " : "  ") + DescribeWait(*wait, 2),
                     wait->in_cycle ? Ink::kBad : Ink::kPlain},
                    {"in " + DescribeWaitedCall(diagnosed.job, *wait)},
                    {wait->proven ? "" : "(assumed)", Ink::kFaint},
                    {sites[rows.size()], Ink::kPlace}});
  }
  page.Gap();
  page.Line({{has_cycle ? "  who waits for whom (> marks the cycle)" : "  who waits for whom",
              Ink::kFaint}});
  page.Table(rows);
  page.More(verdict.waits.size(), rows.size(), "wait");
}

void PrintTimeline(Page& page, const DiagnosedJob& diagnosed, const TextLimits& limits) {
  constexpr size_t kMargin = 24;  // The index and the time.
  constexpr size_t kNarrowestCell = 36;
  const std::optional<Timeline>& timeline = diagnosed.diagnosis.timeline;
  if (!timeline || timeline->rows.empty() || timeline->columns.empty() ||
      limits.timeline_rows == 0 || CycleSaysItAll(diagnosed.diagnosis.verdict)) {
    return;
  }
  const size_t room = page.width() - kMargin;
  const size_t columns =
      std::min(std::max<size_t>(room / kNarrowestCell, 2), timeline->columns.size());
  const size_t cell_width = room / columns - 2;
  std::vector<Pieces> rows = {{{"  timeline", Ink::kFaint}, {}}};
  for (const std::vector<int>& ranks : FirstOf(timeline->columns, columns)) {
    rows.front().push_back({Clipped(FormatRanks(ranks, kRangesInCell), cell_width), Ink::kFaint});
  }
  for (const Timeline::Row& row : RowsToShow(*timeline, limits.timeline_rows)) {
    rows.push_back(TimelineLine(row, columns, cell_width));
  }
  page.Gap();
  if (!diagnosed.diagnosis.verdict.first_divergence && diagnosed.job.communicators.size() > 1) {
    const std::string& name = diagnosed.job.communicators[timeline->communicator].name;
    page.Line({{"  the latest calls on \"" + name + "\"", Ink::kFaint}});
  }
  page.Table(rows);
  page.More(timeline->columns.size(), columns, "column");
}

void PrintCommunicatorCounts(Page& page, const Job& job,
                             const std::vector<CommunicatorTally>& tallies,
                             const TextLimits& limits) {
  if (tallies.empty()) return;
  const auto shown = FirstOf(tallies, limits.communicators);
  const bool has_messages = std::ranges::any_of(
      shown, [](const auto& tally) { return tally.sends.most + tally.receives.most > 0; });
  std::vector<Pieces> rows = {{{"  communicator", Ink::kFaint},
                               {"ranks", Ink::kFaint},
                               {"collectives", Ink::kFaint},
                               {"sends", Ink::kFaint},
                               {"receives", Ink::kFaint}}};
  size_t covered = 0;
  for (const CommunicatorTally& tally : shown) {
    covered += tally.alike;
    rows.push_back({{"  " + DescribeCommunicators(job, tally)},
                    {FormatRanges(tally.ranks, kRangesInCell)},
                    {FormatSpan(tally.collectives)},
                    {FormatSpan(tally.sends)},
                    {FormatSpan(tally.receives)}});
  }
  for (Pieces& row : rows) row.resize(has_messages ? 5 : 3);
  page.Gap();
  page.Table(rows);
  page.More(job.communicators.size(), covered, "communicator");
}

void PrintSiteCounts(Page& page, const std::vector<SiteTally>& tallies, const TextLimits& limits) {
  if (tallies.empty() || limits.sites == 0) return;
  std::vector<Pieces> rows = {
      {{"  calls per rank", Ink::kFaint}, {"ranks", Ink::kFaint}, {"call site", Ink::kFaint}}};
  for (const SiteTally& tally : FirstOf(tallies, limits.sites)) {
    rows.push_back(
        {{"  " + FormatSpan(tally.CallsPerRank())},
         {FormatRanges(tally.Ranks(), 2)},
         {Clipped(TerminalSafe(tally.description), page.width() - kSiteMargin), Ink::kPlace}});
  }
  page.Gap();
  page.Table(rows);
  page.More(tallies.size(), rows.size() - 1, "call site");
}

}  // namespace ncclspy
