#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace ncclspy {

enum class Ink : uint8_t { kPlain, kStrong, kFaint, kBad, kWarning, kGood, kPlace };

// Any text: Page makes it safe for a terminal.
struct Piece {
  std::string text;
  Ink ink = Ink::kPlain;
};
using Pieces = std::vector<Piece>;

// Lays out lines of text, none wider than the page.
class Page {
 public:
  Page(size_t width, bool colour, bool spaced) : width_(width), colour_(colour), spaced_(spaced) {}

  // One line, cut at the page's edge.
  void Line(const Pieces& pieces);

  // `text` wrapped to the right of `label`, and cut after `most_lines`. `tail` follows at the right
  // edge of the last line, or of one more.
  void Paragraph(const Piece& label, const Piece& text, size_t most_lines, const Piece& tail = {});

  // Rows in aligned columns. Columns that do not fit continue on a second line, under column 1.
  void Table(const std::vector<Pieces>& rows);

  // Rows whose first pieces form a margin, and whose others follow each other unaligned.
  void HangingLines(const std::vector<Pieces>& rows);

  // "... and 3 more sides in --format json", if any were left out.
  void More(size_t total, size_t shown, const std::string& noun);

  // An empty line before the next one, if there is a next one and the page is spaced.
  void Gap() { gap_pending_ = spaced_ && lines_ > 0; }

  size_t width() const { return width_; }
  size_t lines() const { return lines_; }
  const std::string& text() const { return text_; }

 private:
  size_t width_;
  bool colour_;
  bool spaced_;
  bool gap_pending_ = false;
  size_t lines_ = 0;
  std::string text_;
};

// The columns that any text takes once it is safe.
size_t PrintedWidth(std::string_view text);

}  // namespace ncclspy
