#pragma once

#include <cstdint>
#include <string_view>

namespace ncclspy {

// Where in the logs something was said.
struct LogPlace {
  int file = 0;
  uint64_t line = 0;
  int64_t time = 0;  // As LinePrefix::time. Unless `timed`, that of an earlier line.
  bool timed = false;
  uint64_t progress = 0;  // How many lines of the file had been seen to report training steps.
};

// Whether `a` is known to have happened after `b`. Times come first, because a file may be several
// nodes' logs one after another.
constexpr bool ComesAfter(const LogPlace& a, const LogPlace& b) {
  constexpr int64_t kClockSkew = 2;
  constexpr int64_t kHalfYear = int64_t{183} * 24 * 3600;  // Any more spans a new year.
  const int64_t lead = a.time - b.time;
  if (a.timed && b.timed && (lead > kClockSkew || lead < -kClockSkew)) {
    return (lead > 0) == (lead < kHalfYear && lead > -kHalfYear);
  }
  return a.file == b.file && a.line > b.line;
}

// One process's message, without prefixes.
struct LogMessage {
  std::string_view text;
  int speaker = 0;  // Into the SpeakerTable.
  LogPlace place;
};

}  // namespace ncclspy
