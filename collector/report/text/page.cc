#include "collector/report/text/page.h"

#include <algorithm>
#include <span>

#include "absl/strings/str_cat.h"
#include "collector/model/names.h"
#include "collector/model/wording.h"
#include "collector/report/safe_text.h"

namespace ncclspy {
namespace {

constexpr size_t kGutter = 2;

Piece Spaces(size_t count) { return {std::string(count, ' ')}; }

// Removes and returns the words that fit the columns.
std::string_view TakeWords(std::string_view& text, size_t columns) {
  size_t end = FittingStart(text, columns).size();
  if (end < text.size()) {
    const size_t space = text.rfind(' ', end);
    if (space != text.npos && space > 0) end = space;
  }
  const std::string_view words = text.substr(0, end);
  text.remove_prefix(std::min(text.find_first_not_of(' ', end), text.size()));
  return words;
}

std::vector<size_t> ColumnWidths(const std::vector<Pieces>& rows) {
  std::vector<size_t> widths;
  for (const Pieces& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (size_t i = 0; i < row.size(); ++i) {
      widths[i] = std::max(widths[i], PrintedWidth(row[i].text));
    }
  }
  return widths;
}

}  // namespace

size_t PrintedWidth(std::string_view text) { return DisplayWidth(TerminalSafe(text)); }

void Page::Line(const Pieces& pieces) {
  if (gap_pending_) text_ += '\n';
  lines_ += gap_pending_ ? 2 : 1;
  gap_pending_ = false;
  size_t room = width_;
  for (const Piece& piece : pieces) {
    const std::string text = Clipped(TerminalSafe(piece.text), room);
    room -= DisplayWidth(text);
    if (colour_ && piece.ink != Ink::kPlain && !text.empty()) {
      const char* code = NameFrom({"0", "1", "2", "1;31", "33", "1;32", "36"}, piece.ink);
      absl::StrAppend(&text_, "\x1b[", code, "m", text, "\x1b[0m");
    } else {
      text_ += text;
    }
  }
  while (text_.ends_with(' ')) text_.pop_back();
  text_ += '\n';
}

void Page::Paragraph(const Piece& label, const Piece& text, size_t most_lines, const Piece& tail) {
  const size_t indent = std::min(PrintedWidth(label.text), width_ / 2);
  const size_t room = width_ - indent;
  const size_t tail_width = std::min(PrintedWidth(tail.text), width_);
  const std::string safe = TerminalSafe(text.text);
  std::string_view rest = safe;
  Piece margin = {Clipped(TerminalSafe(label.text), indent), label.ink};
  for (size_t line = 1; line < most_lines && FittingStart(rest, room) != rest; ++line) {
    Line({margin, {std::string(TakeWords(rest, room)), text.ink}});
    margin = Spaces(indent);
  }
  const Piece last = {Clipped(rest, room), text.ink};
  const size_t spare = room - DisplayWidth(last.text);
  if (tail_width > 0 && spare >= tail_width + kGutter) {
    Line({margin, last, Spaces(spare - tail_width), tail});
    return;
  }
  Line({margin, last});
  if (tail_width > 0) Line({Spaces(width_ - tail_width), tail});
}

void Page::Table(const std::vector<Pieces>& rows) {
  const std::vector<size_t> widths = ColumnWidths(rows);
  if (widths.empty()) return;
  const size_t margin = std::min(widths.front(), width_ / 2);
  for (const Pieces& row : rows) {
    Pieces line = {{Clipped(TerminalSafe(row.front().text), margin), row.front().ink}};
    size_t end = DisplayWidth(line.front().text);
    size_t column_start = margin + kGutter;
    bool continued = false;
    for (size_t i = 1; i < row.size(); ++i) {
      const size_t cell_width = PrintedWidth(row[i].text);
      if (cell_width > 0 && column_start + widths[i] > width_ && i > 1 && !continued) {
        Line(line);
        line.clear();
        end = 0;
        column_start = margin + kGutter;
        continued = true;
      }
      if (cell_width > 0) {
        line.push_back(Spaces(column_start - end));
        line.push_back(row[i]);
        end = column_start + cell_width;
      }
      const size_t advance = continued ? cell_width : widths[i];
      if (advance > 0) column_start += advance + kGutter;
    }
    Line(line);
  }
}

void Page::HangingLines(const std::vector<Pieces>& rows) {
  if (rows.empty()) return;
  const size_t margin = std::min(ColumnWidths(rows).front(), width_ / 2);
  for (const Pieces& row : rows) {
    Pieces line = {{Clipped(TerminalSafe(row.front().text), margin), row.front().ink}};
    line.push_back(Spaces(margin - DisplayWidth(line.front().text)));
    for (const Piece& piece : std::span(row).subspan(1))
      line.insert(line.end(), {Spaces(kGutter), piece});
    Line(line);
  }
}

void Page::More(size_t total, size_t shown, const std::string& noun) {
  if (total <= shown) return;
  Line({{absl::StrCat("  ... and ", Counted(total - shown, "more " + noun), " in --format json"),
         Ink::kFaint}});
}

}  // namespace ncclspy
