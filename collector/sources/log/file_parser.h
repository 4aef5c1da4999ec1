#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>

#include "collector/sources/log/attribute/attempt.h"
#include "collector/sources/log/lines/line_prefix.h"
#include "collector/sources/log/lines/line_splitter.h"
#include "collector/sources/log/lines/message_filter.h"
#include "collector/sources/log/parsers/tracebacks.h"

namespace ncclspy {

using LoggedAttempts = std::map<int, LoggedAttempt>;  // By the number of restarts before each.

// Hands each line of one file to the parts that it concerns.
class LogFileParser {
 public:
  LogFileParser(int file, std::string name, MessageFilter& filter, LoggedAttempts& attempts);

  void Read(const LogLine& line);
  void Finish();

  // Whether anything in it came from NCCL, PyTorch, Python or a launcher.
  bool recognised() const { return recognised_; }

 private:
  void ReadMessage(std::string_view text, const LinePrefix& prefix,
                   const std::optional<NcclHeader>& nccl);
  void ReadOutput(std::string_view text);
  bool ReadWorkFrame(std::string_view text);
  void ReadNcclCall(std::string_view text, const Speaker& speaker, int number);
  void NoteStartOfProcess(const NcclHeader& header);
  void ReadWatchdog(Speaker speaker, LogMessage& message);
  void ReadStartUp(Speaker speaker, std::string_view text);
  bool ReadCatalogued(const LogMessage& message, const LoggedException* exception);
  void WatchForSteps();
  void NoteConnected();
  void EnterAttempt(int number);
  bool Ended() const;
  void RestartIfEnded();

  const std::string name_;
  MessageFilter& filter_;
  LoggedAttempts& attempts_;
  int attempt_number_ = 0;
  LoggedAttempt* attempt_ = nullptr;
  LogExtent* extent_ = nullptr;

  LinePrefix file_prefix_;  // What the file's name says.
  int rank_of_file_ = -1;
  LinePrefix line_prefix_;
  LogPlace place_;
  TracebackFollower tracebacks_;
  int work_stack_speaker_ = -1;  // Set while the frames of a failed collective follow.
  Stack work_stack_;
  bool recognised_ = false;

  // Output is searched for training steps only for a while after each thing they could follow.
  int steps_wanted_ = 0;
  int lines_to_search_ = 0;
  std::string last_output_;
  uint64_t last_output_line_ = 0;

  uint64_t last_line_ = 0;  // Of those that are not empty.
  uint64_t last_timeout_line_ = 0;

  // What would show that the ranks were started again.
  bool killed_ = false;
  std::set<int> announced_ranks_;
  std::set<int> ranks_taken_down_;
  std::set<std::pair<size_t, int>> processes_;  // A hash of the host, and the pid.
};

}  // namespace ncclspy
