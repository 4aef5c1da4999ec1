#include "collector/operate/watch/watch_view.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "collector/model/wording.h"
#include "collector/report/safe_text.h"

namespace ncclspy {
namespace {

constexpr char kRankRowFormat[] = "%-2s%-7s %11s %4s %7s%s  %-14s %s";
constexpr size_t kMostHeadlineLines = 3;

std::string Headline(const WatchView& view) {
  if (!view.verdict) return "NO JOB  " + TerminalSafe(view.about);
  return absl::StrCat(absl::AsciiStrToUpper(Name(view.verdict->kind)), "  ",
                      TerminalSafe(view.verdict->summary));
}

std::string SlowLine(const Slowdown& slowdown) { return "SLOW  " + TerminalSafe(slowdown.summary); }

void AddWrapped(std::string rest, Emphasis emphasis, size_t columns,
                std::vector<ScreenLine>& lines) {
  for (size_t added = 1; !rest.empty(); ++added) {
    const bool is_last = DisplayWidth(rest) <= columns || added == kMostHeadlineLines;
    const size_t end = is_last ? rest.npos : FittingStart(rest, columns).rfind(' ');
    lines.push_back({rest.substr(0, end), emphasis});
    rest.erase(0, end == rest.npos ? end : end + 1);
  }
}

std::vector<ScreenLine> HeadlineLines(const WatchView& view, size_t columns) {
  const Emphasis emphasis = !view.verdict                 ? Emphasis::kBold
                            : IsFault(view.verdict->kind) ? Emphasis::kBad
                                                          : Emphasis::kGood;
  std::vector<ScreenLine> lines;
  AddWrapped(Headline(view), emphasis, columns, lines);
  if (view.slowdown) AddWrapped(SlowLine(*view.slowdown), Emphasis::kBold, columns, lines);
  return lines;
}

// The column is there only during a slowdown, since a terminal has little room beside the line.
std::string WaitsCell(const WatchView& view, const std::string& text) {
  return view.slowdown ? absl::StrFormat(" %8s", text) : "";
}

std::string FormatWaits(const RankRow& row) {
  return absl::StrCat(row.is_slow ? "slow " : "",
                      row.wait_share ? FormatShare(*row.wait_share) : "-");
}

std::string FormatRate(std::optional<double> rate) {
  if (!rate) return "-";
  return *rate > 0 && *rate < 10 ? absl::StrFormat("%.1f", *rate)
                                 : FormatCount(static_cast<uint64_t>(*rate));
}

std::vector<ScreenLine> TableLines(const WatchView& view, bool fold) {
  std::vector<ScreenLine> lines;
  for (CommunicatorRows communicator : view.table) {
    if (fold) FoldEqualRows(communicator);
    lines.push_back({TerminalSafe(communicator.title), Emphasis::kBold});
    for (const RankRow& row : communicator.rows) {
      lines.push_back(
          {absl::StrFormat(kRankRowFormat, row.is_culprit ? ">" : "", FormatRanges(row.ranks),
                           FormatCount(row.calls), FormatCount(row.lag), FormatRate(row.rate),
                           WaitsCell(view, FormatWaits(row)), row.state, TerminalSafe(row.site)),
           row.is_culprit ? Emphasis::kBad
           : row.is_slow  ? Emphasis::kBold
                          : Emphasis::kNone});
    }
  }
  return lines;
}

}  // namespace

std::vector<ScreenLine> LayOutScreen(const WatchView& view, Screen::Size size, size_t& scroll) {
  std::vector<ScreenLine> lines = HeadlineLines(view, size.columns - 1);
  if (view.verdict) {
    lines.push_back({TerminalSafe(view.about), Emphasis::kDim});
    lines.emplace_back();
    lines.push_back({absl::StrFormat(kRankRowFormat, "", "rank", "calls", "lag", "calls/s",
                                     WaitsCell(view, "waits"), "state", "latest call"),
                     Emphasis::kDim});
  }
  const size_t room = size.rows - std::min(size.rows, lines.size() + 1);
  std::vector<ScreenLine> table = TableLines(view, false);
  if (table.size() > room) table = TableLines(view, true);
  const size_t shown = std::min(table.size(), room);
  scroll = std::min(scroll, table.size() - shown);
  lines.insert(lines.end(), table.begin() + scroll, table.begin() + scroll + shown);

  if (lines.size() < size.rows) {
    lines.resize(size.rows - 1);
    const std::string position = absl::StrFormat("   arrows scroll: lines %d-%d of %d", scroll + 1,
                                                 scroll + shown, table.size());
    lines.push_back({"q quits" + (shown < table.size() ? position : ""), Emphasis::kDim});
  }
  return lines;
}

std::string PlainLines(const WatchView& view, const std::string& time) {
  std::string text = absl::StrCat(time, " ", Headline(view), "\n");
  if (view.slowdown) absl::StrAppend(&text, time, " ", SlowLine(*view.slowdown), "\n");
  for (CommunicatorRows communicator : view.table) {
    FoldEqualRows(communicator);
    for (const RankRow& row : communicator.rows) {
      absl::StrAppend(
          &text, time, "   ", TerminalSafe(communicator.title), " ", FormatRanks(row.ranks), ": ",
          Counted(row.calls, "call"), ", lag ", row.lag,
          row.rate ? ", " + FormatRate(row.rate) + " calls/s" : "", ", ", row.state, ", ",
          TerminalSafe(row.site),
          view.slowdown && row.wait_share ? ", waits " + FormatShare(*row.wait_share) : "", "\n");
    }
  }
  return text;
}

}  // namespace ncclspy
