#pragma once

#include <map>
#include <optional>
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

// Consecutive ranks that one launcher started, and that write where it does.
struct LocalRanks {
  int count = 0;
  int file = 0;
};

// Reads the exit reports of launchers.
class ExitReports {
 public:
  explicit ExitReports(LogLimits& limits) : limits_(limits) {}

  void Read(const LogMessage& message, SpeakerTable& speakers);

  // Whether the line may belong to an entry of torchrun's summary, whose lines hold no cue.
  bool InSummary(const LogPlace& place) const;

  bool AnyIn(int file) const { return files_.contains(file); }
  // torchrun's first report may be followed by a restart. Its summary, and others' reports, are
  // final.
  bool LauncherEndedIn(int file) const { return ended_files_.contains(file); }
  // Where a launcher signalled its ranks, if no report of an exit says why.
  std::optional<LogPlace> UnexplainedSignal() const {
    return exits_.empty() ? first_signal_ : std::nullopt;
  }
  // Whether a summary shows ranks of a node other than the first.
  bool ShowsLaterNode() const { return shows_later_node_; }

  std::vector<RankHint> Hints() const;
  std::vector<LoggedExit> Resolved(const SpeakerTable& speakers) const;
  // By the first rank. torchrun does not say how many workers it has, but it stops each by its pid.
  std::map<int, LocalRanks> RanksOfLaunchers(const std::vector<LoggedExit>& resolved) const;

 private:
  bool ReadSummaryLine(const LogMessage& message, SpeakerTable& speakers);
  void Add(LoggedExit exit);

  std::vector<LoggedExit> exits_;
  std::set<int> files_;
  std::set<int> ended_files_;
  std::set<int> terminated_files_;  // Where Slurm has begun to stop the remaining tasks.
  std::optional<LogPlace> first_signal_;
  bool shows_later_node_ = false;
  std::set<std::pair<int, int>> signalled_;  // The launcher's speaker, and the pid.
  // What has been read of the current entry, for each launcher.
  absl::flat_hash_map<int, LoggedExit> entries_;
  LogPlace summary_{.file = -1};
  LogLimits& limits_;
};

// "was killed by SIGKILL" or "exited with status 1".
std::string DescribeExitStatus(int status);

}  // namespace ncclspy
