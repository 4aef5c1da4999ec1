#include "collector/sources/log/restart_detector.h"

#include <algorithm>
#include <cstdlib>

namespace ncclspy {
namespace {

constexpr size_t kMostNotedStarts = 1 << 16;

// Seconds after a launcher's end.
constexpr int64_t kScriptsPause = 30;      // A launch sooner than this is the same script going on.
constexpr int64_t kSlowestStart = 120;     // Until then, another node may still be starting.
constexpr int64_t kSlowestEnd = 2 * 3600;  // Until then, another node's launcher may still end.
constexpr int64_t kWidestTimeZone = 15 * 3600;

}  // namespace

bool RestartDetector::AwaitsOtherNodes() const {
  const int size = std::max(attempt_->StatedSize(), attempt_->communicators.LargestSize());
  const int started = static_cast<int>(std::max(processes_.size(), announced_ranks_.size()));
  return attempt_->exits.ShowsLaterNode() || (started > 1 && started < size);
}

RestartDetector::Outcome RestartDetector::AfterEnd(bool starts_again) const {
  if (!starts_again || !Ended()) return std::nullopt;
  return LauncherEnded() ? Sequel::kNewLaunch : Sequel::kRestart;
}

void RestartDetector::NoteExitLine(const LogPlace& place) {
  // The stamp of any other earlier line may be days old.
  if (place.timed) exit_time_ = place.time;
  if (LauncherEnded()) end_ = {.file = place.file, .line = place.line, .time = exit_time_};
}

RestartDetector::Outcome RestartDetector::OnStampedLine(const LogPlace& place, bool from_launcher,
                                                        bool from_watchdog) {
  latest_time_ = std::max(latest_time_, place.time);
  if (!AwaitsStamp()) return std::nullopt;
  if (place.time - end_.time >= (from_launcher ? kSlowestEnd : kWidestTimeZone))
    return Sequel::kNewLaunch;
  if (from_watchdog) end_ = {};  // Other nodes are still running.
  return std::nullopt;
}

RestartDetector::Outcome RestartDetector::OnStartUp() const {
  if (!AwaitsStamp() || latest_time_ < end_.time + kSlowestStart) return std::nullopt;
  return Sequel::kPerhapsNewLaunch;
}

RestartDetector::Outcome RestartDetector::OnBanner(const StartUpLine& line, const Speaker& speaker,
                                                   const LogPlace& place) {
  const std::tuple banner(std::string(line.banner), speaker.task, speaker.stream);
  const bool repeats = banners_.contains(banner);
  const bool has_run = repeats && place.progress >= steps_at_banner_ + kStepsOfProgress;
  // A tag that is new is another node's. A scheduler may put its kill above the job's output.
  const bool is_untagged = speaker.task < 0 && speaker.stream == 0;
  const bool follows_exit =
      (is_untagged || banners_.empty()) && attempt_->exits.AnyIn(file_) && !line.is_trackers_banner;
  if (banners_.size() < kMostNotedStarts) banners_.insert(banner);
  steps_at_banner_ = place.progress;
  if (!has_run && !follows_exit && !(repeats && Ended())) return std::nullopt;

  if (!place.timed) return AwaitsOtherNodes() ? Outcome() : Sequel::kPerhapsNewLaunch;
  if (place.time < latest_time_ && latest_time_ - place.time < kHalfYearOfSeconds)
    return std::nullopt;
  const bool at_once = end_.time != 0 && std::abs(place.time - end_.time) < kScriptsPause;
  return at_once ? Sequel::kRestart : Sequel::kNewLaunch;
}

RestartDetector::Outcome RestartDetector::OnAnnouncement(int rank) {
  return AfterEnd(!announced_ranks_.insert(rank).second);
}

// A new host may only be the next node's log.
RestartDetector::Outcome RestartDetector::OnNcclInit(int host, int pid) {
  const auto same_host = processes_.lower_bound({host, 0});
  const bool is_new_there = same_host != processes_.end() && same_host->first == host &&
                            !processes_.contains({host, pid});
  if (!Ended() && processes_.size() < kMostNotedStarts) processes_.emplace(host, pid);
  return AfterEnd(is_new_there);
}

}  // namespace ncclspy
