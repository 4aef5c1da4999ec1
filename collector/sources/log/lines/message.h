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

// One process's message, without prefixes.
struct LogMessage {
  std::string_view text;
  int speaker = 0;  // Into the SpeakerTable.
  LogPlace place;
  bool in_later_replica = false;  // As in LinePrefix.
};

}  // namespace ncclspy
