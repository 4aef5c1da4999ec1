#include "collector/sources/log/restart_detector.h"

#include <algorithm>
#include <cstdlib>

namespace ncclspy {

constexpr size_t kMostNotedStarts = 1 << 16;
constexpr uint64_t kStepsOfARun = 3;

bool RestartDetector::AwaitsOtherNodes() const {
  const int size = std::max(attempt_->stated_world_size, attempt_->communicators.LargestSize());
  const int started = static_cast<int>(std::max(processes_.size(), announced_ranks_.size()));
  return attempt_->exits.ShowsLaterNode() || (started > 1 && started < size);
}

void RestartDetector::NoteExitLine(const LogPlace& place) {
  if (LauncherEnded() && !has_resumed()) end_time_ = place.time;
}

bool RestartDetector::NoteStamp(int64_t time, const LogPlace& place) {
  constexpr int64_t kShortestPause = 120;  // Seconds. A slow node may still be starting until then.
  if (time < end_time_ + kShortestPause) return false;
  steps_at_resumption_ = place.progress;
  return true;
}

bool RestartDetector::OnStep(const LogPlace& place) const {
  return has_resumed() && place.progress >= *steps_at_resumption_ + kStepsOfARun;
}

bool RestartDetector::OnBanner(std::string_view words, const Speaker& speaker,
                               const LogPlace& place, int64_t previous_time) {
  constexpr int64_t kLongestLaunch = 600;  // Seconds between the starts of one job's nodes.
  const std::tuple banner(std::string(words), speaker.task, speaker.stream);
  const bool repeats = banners_.contains(banner);
  const bool is_first = banners_.empty();
  const bool has_run = repeats && place.progress >= steps_at_banner_ + kStepsOfARun;
  if (banners_.size() < kMostNotedStarts) banners_.insert(banner);
  if (is_first && place.timed) launch_time_ = place.time;
  steps_at_banner_ = place.progress;

  // A tag that is new is another node's.
  const bool is_untagged = speaker.task < 0 && speaker.stream == 0;
  if (!has_run && !(Ended() && (repeats || is_first || is_untagged))) return false;
  if (!place.timed || previous_time == 0) return !AwaitsOtherNodes();
  const bool goes_back = place.time < previous_time;
  return !goes_back ||
         (!is_first && std::abs(place.time - launch_time_) > kLongestLaunch && !AwaitsOtherNodes());
}

bool RestartDetector::OnAnnouncement(int rank) {
  return !announced_ranks_.insert(rank).second && Ended();
}

// A new host may only be the next node's log.
bool RestartDetector::OnNcclInit(int host, int pid) {
  const auto same_host = processes_.lower_bound({host, 0});
  const bool is_new_there = same_host != processes_.end() && same_host->first == host &&
                            !processes_.contains({host, pid});
  if (!Ended() && processes_.size() < kMostNotedStarts) processes_.emplace(host, pid);
  return is_new_there && Ended();
}

}  // namespace ncclspy
