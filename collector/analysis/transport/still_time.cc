#include "collector/analysis/transport/still_time.h"

#include <algorithm>

#include "absl/numeric/int128.h"
#include "collector/analysis/join/clocks.h"
#include "collector/analysis/thresholds.h"

namespace ncclspy {

CommonClocks::CommonClocks(const Job& job) {
  // No sound offset is this large, and adding an instant to it cannot overflow.
  constexpr Nanos kLargestOffset = 4'000'000'000 * kSecond;
  const std::vector<Nanos> aligned = AlignClocks(job);
  for (size_t p = 0; p < aligned.size(); ++p) {
    const Nanos by_calls = std::clamp(aligned[p], -kLargestOffset, kLargestOffset);
    const Nanos by_wall = job.processes[p].unix_offset;
    const bool is_wall_wrong = std::abs(by_wall - by_calls) > kLongestUsualLag;
    offsets_.push_back({is_wall_wrong ? by_calls : by_wall, by_calls});
  }
}

void StillTime::NotBefore(const CommonClocks::Instant& instant) {
  for (size_t axis = 0; axis < instant.size(); ++axis)
    from_[axis] = std::max(from_[axis], instant[axis]);
}

void StillTime::NotAfter(const CommonClocks::Instant& instant) {
  for (size_t axis = 0; axis < instant.size(); ++axis)
    until_[axis] = std::min(until_[axis], instant[axis]);
}

void StillTime::Within(const StillTime& other) {
  NotBefore(other.from_);
  NotAfter(other.until_);
}

Nanos StillTime::length() const {
  if (from_[0] == -kOpen || until_[0] == kOpen) return 0;
  const auto on = [&](size_t axis) { return absl::int128(until_[axis]) - from_[axis]; };
  return static_cast<Nanos>(std::clamp<absl::int128>(std::min(on(0), on(1)), 0, kOpen));
}

}  // namespace ncclspy
