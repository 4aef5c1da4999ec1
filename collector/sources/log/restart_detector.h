#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>

#include "collector/sources/log/attribute/attempt.h"

namespace ncclspy {

// Tells, within one file, where an attempt is over and the next begins. The file may instead hold
// the logs of one attempt's nodes end to end, so the end of a run is not enough.
//
// Each On function takes note of a line, and says whether it begins a new attempt.
class RestartDetector {
 public:
  RestartDetector(const LoggedAttempt& attempt, const LogPlace& start)
      : attempt_(&attempt), start_(start) {}

  void NoteKill() { killed_ = true; }
  void NoteTakenDown(int rank) { ranks_taken_down_.insert(rank); }

  void NoteExitLine(const LogPlace& place);

  // A launch without a banner shows by its clock: output goes on well after the launcher's end.
  // NoteStamp returns true for the first such line.
  bool AwaitsStamp() const { return end_time_ != 0 && !steps_at_resumption_; }
  bool NoteStamp(int64_t time, const LogPlace& place);
  bool has_resumed() const { return steps_at_resumption_.has_value(); }

  bool OnStep(const LogPlace& place) const;
  bool OnBanner(std::string_view words, const Speaker& speaker, const LogPlace& place,
                int64_t previous_time);
  bool OnAnnouncement(int rank);
  bool OnNcclInit(int host, int pid);
  bool OnTimeout(int rank) const { return ranks_taken_down_.contains(rank) && Ended(); }

  bool Ended() const { return killed_ || attempt_->exits.AnyIn(start_.file); }
  bool LauncherEnded() const { return killed_ || attempt_->exits.LauncherEndedIn(start_.file); }

 private:
  bool AwaitsOtherNodes() const;

  const LoggedAttempt* attempt_;
  LogPlace start_;
  bool killed_ = false;
  std::set<std::tuple<std::string, int, uint64_t>> banners_;  // With their task and stream.
  int64_t launch_time_ = 0;
  int64_t end_time_ = 0;
  std::optional<uint64_t> steps_at_resumption_;
  uint64_t steps_at_banner_ = 0;
  std::set<int> announced_ranks_;
  std::set<int> ranks_taken_down_;
  std::set<std::pair<int, int>> processes_;  // Host and pid.
};

}  // namespace ncclspy
