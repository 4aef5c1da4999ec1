#include "collector/operate/run/pace_watch.h"

#include <algorithm>

namespace ncclspy {
namespace {

constexpr Nanos kShortestLookInterval = 4 * kSecond;

// A host's ranks pass the bar in turn.
bool IsSameSlowdown(const std::optional<Slowdown>& a, const std::optional<Slowdown>& b) {
  return a && b && a->pattern == b->pattern &&
         (a->ranks == b->ranks || std::ranges::find_first_of(a->ranks, b->ranks) != a->ranks.end());
}

}  // namespace

PaceWatch::PaceWatch(Nanos start, Nanos hold, Nanos longest_interval)
    : start_(start),
      hold_(hold),
      longest_interval_(std::max(longest_interval, kShortestLookInterval)),
      next_look_(start + kShortestLookInterval) {}

bool PaceWatch::TakeDueLook(Nanos now) {
  if (now < next_look_) return false;
  while (next_look_ <= now)
    next_look_ += std::clamp((next_look_ - start_) / 4, kShortestLookInterval, longest_interval_);
  return true;
}

bool PaceWatch::Record(Nanos now, const std::optional<Slowdown>& found) {
  if (!IsSameSlowdown(found, last_found_)) found_since_ = now;
  // Without new steps, as in a long evaluation, it has only been seen again.
  const bool has_moved = found && last_found_ && found->last_step > last_found_->last_step;
  last_found_ = found;
  const bool is_news =
      has_moved && now - found_since_ >= hold_ && told_patterns_.insert(found->pattern).second;
  if (is_news || IsSameSlowdown(found, told_)) told_ = found;
  return is_news;
}

}  // namespace ncclspy
