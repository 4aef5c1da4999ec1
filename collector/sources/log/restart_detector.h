#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <tuple>
#include <utility>

#include "collector/sources/log/attribute/attempt.h"
#include "collector/sources/log/parsers/start_up_lines.h"

namespace ncclspy {

// Tells, within one file, where an attempt is over and the next begins. The file may instead hold
// the logs of one attempt's nodes end to end, so the end of a run is not enough.
//
// Each On function takes note of a line, and says how it begins a new attempt, if it does.
class RestartDetector {
 public:
  using Outcome = std::optional<Sequel>;

  RestartDetector(const LoggedAttempt& attempt, const LogPlace& start)
      : attempt_(&attempt), file_(start.file) {}

  void NoteKill() { killed_ = true; }
  void NoteTakenDown(int rank) { ranks_taken_down_.insert(rank); }
  void NoteExitLine(const LogPlace& place);

  // A launch without a banner shows by its clock: it starts up well after the launcher's end.
  bool AwaitsStamp() const { return end_.time != 0; }
  const LogPlace& end() const { return end_; }

  Outcome OnStampedLine(const LogPlace& place, bool from_launcher, bool from_watchdog);
  Outcome OnStartUp() const;
  Outcome OnBanner(const StartUpLine& line, const Speaker& speaker, const LogPlace& place);
  Outcome OnAnnouncement(int rank);
  Outcome OnNcclInit(int host, int pid);
  Outcome OnTimeout(int rank) const { return AfterEnd(ranks_taken_down_.contains(rank)); }

  bool Ended() const { return killed_ || attempt_->exits.AnyIn(file_); }

 private:
  bool LauncherEnded() const { return killed_ || attempt_->exits.LauncherEndedIn(file_); }
  Outcome AfterEnd(bool starts_again) const;
  bool AwaitsOtherNodes() const;

  const LoggedAttempt* attempt_;
  int file_;
  bool killed_ = false;
  std::set<std::tuple<std::string, int, uint64_t>> banners_;  // With their task and stream.
  uint64_t steps_at_banner_ = 0;
  int64_t latest_time_ = 0;
  int64_t exit_time_ = 0;
  LogPlace end_;  // The launcher's last line, once it has ended.
  std::set<int> announced_ranks_;
  std::set<int> ranks_taken_down_;
  std::set<std::pair<int, int>> processes_;  // Host and pid.
};

}  // namespace ncclspy
