#include "collector/sources/log/lines/line_splitter.h"

#include <algorithm>
#include <array>
#include <utility>

#include "collector/sources/log/lines/json_wrapper.h"
#include "collector/sources/log/lines/line_prefix.h"
#include "collector/sources/log/lines/plain_punctuation.h"
#include "collector/sources/log/lines/scanning.h"

namespace ncclspy {
namespace {

constexpr size_t kSplitBlockSize = size_t{1} << 18;
constexpr size_t kLongestRejoinedLine = size_t{1} << 14;
constexpr size_t kNarrowestTerminal = 40;
constexpr size_t kWidestTerminal = 500;
// Copying from a terminal drops spaces at a break, and some viewers collapse double spaces.
constexpr size_t kWidthSlack = 2;

size_t ColumnsOf(std::string_view line) {
  return std::count_if(line.begin(), line.end(), [](char c) { return (c & 0xc0) != 0x80; });
}

// Whether `line` looks like a message of its own rather than the rest of `previous`.
bool BeginsMessage(std::string_view line, std::string_view previous) {
  constexpr size_t kAlikeStart = 5;
  if (line.empty() || line.substr(0, kAlikeStart) == previous.substr(0, kAlikeStart)) return true;
  for (const std::string_view start :
       {"   ", "  File \"", "File \"", "Traceback (", "frame #", "=====", "-----", "[E ", "[W ",
        "[I ", "srun: ", "slurmstepd", "ncclspy: ", "terminate called", "{\""}) {
    if (line.starts_with(start)) return true;
  }
  LinePrefix prefix;
  std::string_view message = line;
  TakePrefixes(message, prefix);
  // A bare tag such as "12: " also arises from a break; then the line before has none.
  if (prefix.time != 0 || prefix.rank >= 0 || GlogTime(message) != 0) return true;
  if (message.size() < line.size()) {
    LinePrefix earlier;
    TakePrefixes(previous, earlier);
    if ((prefix.task >= 0 && earlier.task >= 0) || (prefix.stream != 0 && earlier.stream != 0) ||
        prefix.local_rank >= 0) {
      return true;
    }
  }
  const std::string_view word = TakeWhile(message, IsHostCharacter);
  if (word.ends_with("Error")) return message.starts_with(':') && word.size() > 6;
  // NCCL's "host:pid:tid [".
  return TakeText(message, ":") && !TakeWhile(message, IsDecimalDigit).empty() &&
         TakeText(message, ":") && !TakeWhile(message, IsDecimalDigit).empty() &&
         message.starts_with(" [");
}

}  // namespace

LineSplitter::LineSplitter(uint64_t first_number, std::function<void(const LogLine&)> on_line)
    : on_line_(std::move(on_line)), number_(first_number) {}

void LineSplitter::Feed(std::string_view text) {
  while (!text.empty()) {
    const std::string_view piece = text.substr(0, kSplitBlockSize - block_.size());
    block_ += piece;
    text.remove_prefix(piece.size());
    if (block_.size() == kSplitBlockSize) SplitBlock(false);
  }
}

void LineSplitter::Finish() {
  SplitBlock(true);
  ReleaseHeld();
}

void LineSplitter::SplitBlock(bool last) {
  RestorePlainPunctuation(block_);
  // Where there are no line feeds, carriage returns end lines, unless they redraw a progress bar.
  saw_line_feed_ |= Holds(block_, "\n");
  if (!saw_line_feed_ && !Holds(block_, "%|"))
    std::replace(block_.begin(), block_.end(), '\r', '\n');
  const std::string_view block = block_;
  lines_.clear();
  size_t start = 0;
  size_t feed = block.find('\n');
  size_t carriage = block.find('\r');
  while (start < block.size()) {
    if (feed < start) feed = block.find('\n', start);
    if (carriage < start) carriage = block.find('\r', start);
    size_t end = std::min(feed, carriage);
    if (end == std::string_view::npos) {
      if (!last && start > 0) break;
      end = block.size();
    }
    if (end > start || (end == feed && !continues_)) {
      lines_.push_back({block.substr(start, end - start), number_, continues_});
      continues_ = true;
    }
    if (end == feed) {
      ++number_;
      continues_ = false;
    }
    start = end + 1;
  }
  EstimateWidth();
  for (const LogLine& line : lines_) Rejoin(line);
  block_.erase(0, start);
}

// Wrapped text has many lines of its greatest length, each followed by the middle of a sentence.
void LineSplitter::EstimateWidth() {
  constexpr size_t kLinesToSample = 200;
  std::array<uint32_t, kWidestTerminal + 2> lengths{};
  for (const LogLine& line : lines_) ++lengths[std::min(line.text.size(), kWidestTerminal + 1)];
  // A few longer lines may have been added by hand, or hold characters of several bytes.
  size_t wider = lengths.back();
  for (size_t width = kWidestTerminal; width >= kNarrowestTerminal; wider += lengths[width--]) {
    if (wider > 2 + lines_.size() / 8) break;
    if (lengths[width] == 0) continue;
    size_t full = 0;
    size_t broken = 0;
    for (size_t i = 0; i + 1 < lines_.size() && full < kLinesToSample; ++i) {
      const std::string_view line = lines_[i].text;
      const std::string_view next = lines_[i + 1].text;
      if (line.size() > width || line.size() + kWidthSlack < width) continue;
      ++full;
      broken += !lines_[i + 1].continues && !BeginsMessage(next, line) && !next.starts_with("  ") &&
                !(next.size() > 1 && next[0] >= 'A' && next[0] <= 'Z' && next[1] >= 'a');
    }
    if (broken >= 2 && broken > wider && broken * 3 >= full) {
      width_ = width;
      return;
    }
    if (full == kLinesToSample || (width <= width_ && wider == 0)) break;
  }
  if (wider > 0) width_ = 0;
}

bool LineSplitter::IsFull(std::string_view line) const {
  if (width_ == 0 || line.size() + kWidthSlack < width_) return false;
  const size_t columns = line.size() <= width_ ? line.size() : ColumnsOf(line);
  return columns <= width_ && columns + kWidthSlack >= width_;
}

void LineSplitter::Rejoin(const LogLine& line) {
  if (!held_text_.empty() && !line.continues && held_text_.size() < kLongestRejoinedLine &&
      !BeginsMessage(line.text, held_text_)) {
    held_text_ += line.text;
    held_.rejoined = true;
    if (!IsFull(line.text)) ReleaseHeld();
    return;
  }
  ReleaseHeld();
  if (!IsFull(line.text)) return Deliver(line);
  held_ = line;
  held_text_ = line.text;
}

void LineSplitter::ReleaseHeld() {
  if (held_text_.empty()) return;
  held_.text = held_text_;
  Deliver(held_);
  held_text_.clear();
}

void LineSplitter::Deliver(LogLine line) {
  TakeText(line.text, "\xef\xbb\xbf");  // Left in the middle by joining files.
  line.text = WithoutEscapes(WithoutJsonWrapper(line.text, unwrapped_), unescaped_);
  on_line_(line);
}

}  // namespace ncclspy
