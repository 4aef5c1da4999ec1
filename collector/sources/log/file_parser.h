#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "collector/sources/log/attribute/attempt.h"
#include "collector/sources/log/lines/line_prefix.h"
#include "collector/sources/log/lines/line_splitter.h"
#include "collector/sources/log/lines/message_filter.h"
#include "collector/sources/log/parsers/nccl_lines.h"
#include "collector/sources/log/parsers/tracebacks.h"
#include "collector/sources/log/restart_detector.h"

namespace ncclspy {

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
                   const std::optional<NcclHeader>& nccl, bool is_glued);
  void ReadOutput(std::string_view text);
  bool ReadWorkFrame(std::string_view text);
  void ReadNcclLine(std::string_view text, const NcclHeader& header, bool is_glued,
                    Speaker speaker);
  TracebackFollower::Outcome FollowTraceback(const LogMessage& message, const LinePrefix& prefix);
  void ReadCues(const LogMessage& message, Speaker speaker);
  void ReadWatchdog(Speaker speaker, std::string_view host, LogMessage& message);
  void ReadStartUp(Speaker speaker, std::string_view text);
  bool ReadCatalogued(const LogMessage& message, const LoggedException* exception);
  void WatchForSteps();
  void NoteConnected();
  void EnterAttempt(int number);
  bool Restart(RestartDetector::Outcome sequel);  // False if there is none.
  void NoteGuessedEnd(std::string_view text);

  const std::string name_;
  MessageFilter& filter_;
  LoggedAttempts& attempts_;
  int attempt_number_ = 0;
  LoggedAttempt* attempt_ = nullptr;
  LogExtent* extent_ = nullptr;

  LinePrefix file_prefix_;  // What the file's name says.
  int rank_of_file_ = -1;
  LinePrefix line_prefix_;
  bool has_line_prefix_ = false;
  LogPlace place_;
  TracebackFollower tracebacks_;
  int spawned_process_ = -1;     // mp.spawn has said that the next traceback is this process's.
  int work_stack_speaker_ = -1;  // Set while the frames of a failed collective follow.
  Stack work_stack_;
  bool recognised_ = false;

  // Output is searched for training steps only for a while after each thing they could follow.
  uint64_t steps_wanted_ = 0;
  int lines_to_search_ = 0;
  std::string last_output_;
  uint64_t last_output_line_ = 0;

  uint64_t last_line_ = 0;  // Of those that are not empty.
  uint64_t last_timeout_line_ = 0;
  std::optional<RestartDetector> restarts_;
};

}  // namespace ncclspy
