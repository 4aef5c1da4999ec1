#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string_view>
#include <vector>

#include "collector/model/event.h"
#include "collector/model/stack.h"
#include "collector/sources/log/lines/message.h"

namespace ncclspy {

struct LoggedException {
  std::string_view text;  // "ValueError: ...".
  StackRef traceback;
  Raised raised = Raised::kPrinted;
  int speaker = 0;
};

// Follows the Python tracebacks in one file, which may be interleaved.
class TracebackFollower {
 public:
  // `owner` is the speaker who raised it, of whom the header may say more than the later lines.
  void Open(const LogMessage& header, bool has_rank_prefix, int owner);
  void IgnoreNext(const LogMessage& notice) { ignored_ = notice; }

  size_t unfinished() const { return open_.size(); }

  // Whether any traceback still awaits lines. It forgets those that broke off long ago.
  bool Following(uint64_t line);

  struct Outcome {
    bool consumed = false;  // The line is a frame or source code, and says nothing more.
    std::optional<LoggedException> exception;
  };
  Outcome Follow(const LogMessage& message);

 private:
  struct Traceback {
    int unfinished = 0;  // More than 1 when ranks without a prefix write over each other.
    bool tangled = false;
    int owner = 0;
    size_t indent = 0;  // The length of any unknown prefix.
    uint64_t last_line = 0;
    bool after_frame = false;
    Raised raised = Raised::kPrinted;
    std::vector<Frame> frames;  // Outermost first.
  };

  std::map<int, Traceback> open_;  // By speaker.
  uint64_t last_line_ = 0;
  std::optional<LogMessage> ignored_;
};

}  // namespace ncclspy
