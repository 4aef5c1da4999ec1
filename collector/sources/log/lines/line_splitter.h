#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

namespace ncclspy {

struct LogLine {
  std::string_view text;  // Without terminal escapes.
  uint64_t number = 0;
  // It follows a carriage return, or is a later part of a huge line, so it has no prefix of its
  // own.
  bool continues = false;
  bool rejoined = false;  // It was hard-wrapped, and may have lost a space at each break.
};

// Cuts text into lines, and joins again those that a terminal wrapped at its width.
class LineSplitter {
 public:
  LineSplitter(uint64_t first_number, std::function<void(const LogLine&)> on_line);

  void Feed(std::string_view text);
  void Finish();

 private:
  void SplitBlock(bool last);
  void EstimateWidth();
  bool IsFull(std::string_view line) const;
  void Rejoin(const LogLine& line);
  void ReleaseHeld();
  void Deliver(LogLine line);

  std::function<void(const LogLine&)> on_line_;
  std::string block_;
  std::vector<LogLine> lines_;  // Of `block_`.
  uint64_t number_;
  bool continues_ = false;
  bool saw_line_feed_ = false;
  size_t width_ = 0;  // 0 when lines are not wrapped.
  LogLine held_;      // A full line that the next may continue. Its text is in `held_text_`.
  std::string held_text_;
  std::string unwrapped_;
  std::string unescaped_;
};

}  // namespace ncclspy
