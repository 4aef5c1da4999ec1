#pragma once

#include <set>
#include <string>
#include <vector>

#include "collector/sources/log/attribute/limits.h"
#include "collector/sources/log/attribute/speakers.h"
#include "collector/sources/log/lines/message.h"

namespace ncclspy {

// A launcher's report that processes ended badly.
struct LoggedExit {
  int status = 0;  // Minus the signal, for one that was killed.
  int rank = -1;
  int local_rank = -1;
  std::vector<int> tasks;
  int host = 0;
  int pid = 0;
  bool named_first = false;  // The launcher calls it the first failure, or the root cause.
  bool stopped = false;      // The launcher itself had sent it a signal.
  int speaker = 0;
  LogPlace place;

  std::vector<int> ranks;  // Global; set by ExitReports::Resolved.
};

// Reads the exit reports of torchrun, mpirun, srun, DeepSpeed, Lightning and mp.spawn.
class ExitReports {
 public:
  explicit ExitReports(LogLimits& limits) : limits_(limits) {}

  void Read(const LogMessage& message, SpeakerTable& speakers);

  // Whether the line may belong to an entry of torchrun's summary, whose lines hold no cue.
  bool InSummary(const LogPlace& place) const;

  bool AnyIn(int file) const { return files_.contains(file); }

  std::vector<RankHint> Hints() const;
  std::vector<LoggedExit> Resolved(const SpeakerTable& speakers) const;

 private:
  bool ReadSummaryLine(const LogMessage& message, SpeakerTable& speakers);
  void Add(LoggedExit exit);

  std::vector<LoggedExit> exits_;
  std::set<int> files_;
  std::set<std::pair<int, int>> signalled_;  // The launcher's speaker, and the pid.
  // What has been read of the current entry, for each launcher.
  absl::flat_hash_map<int, LoggedExit> entries_;
  LogPlace summary_{.file = -1};
  LogLimits& limits_;
};

// "was killed by SIGKILL" or "exited with status 1".
std::string DescribeExitStatus(int status);

}  // namespace ncclspy
