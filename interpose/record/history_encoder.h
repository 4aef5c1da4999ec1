// Compresses a stream of symbols into departures: "this symbol, then copy from `distance` back".
//
// When a prediction fails, it looks for the earlier place whose context matches the present one for
// longest. If that place also explains everything since the last departure, that departure's
// distance was merely a poor guess and is revised. So nested loops cost a few departures in all,
// however often they repeat: the distance climbs to the period of the outermost loop.
#pragma once

#include <algorithm>
#include <cstdint>

namespace ncclspy::preload {

class HistoryEncoder {
 public:
  enum class Verdict { kPredicted, kRevised, kDeparted };

  HistoryEncoder() = default;
  // The window's size is a power of two. Periods up to half of it are found.
  HistoryEncoder(uint32_t* window, uint32_t size)
      : window_(window), mask_(size - 1), distance_(1) {}

  // After kRevised, distance() replaces the last departure's. After kDeparted it is the new one's.
  Verdict Add(uint32_t symbol) {
    window_[++length_ & mask_] = symbol;
    if (Back(distance_) == symbol && length_ > 1) [[likely]] {
      return Verdict::kPredicted;
    }
    return Replan();
  }

  // Goes on in a larger, zeroed window. The present one must not have wrapped yet.
  void MoveTo(uint32_t* window, uint32_t size) {
    std::copy_n(window_ + 1, length_, window + 1);
    window_ = window;
    mask_ = size - 1;
  }

  uint32_t distance() const { return distance_; }

  // Fetches what the next Add will touch.
  [[gnu::always_inline]] void Prefetch() const {
    __builtin_prefetch(window_ + ((length_ + 1) & mask_), 1);
    __builtin_prefetch(window_ + ((length_ + 1 - distance_) & mask_));
  }

 private:
  // Searching is rationed in comparisons, so that noise costs little per call on average.
  static constexpr uint64_t kStartingWindows = 128;
  static constexpr uint64_t kComparisonsPerSymbol = 32;
  static constexpr uint64_t kMostWindowsPerSearch = 4;

  uint32_t Back(uint64_t steps) const { return window_[(length_ - steps) & mask_]; }

  [[gnu::cold, gnu::noinline]] Verdict Replan() {
    const uint64_t size = uint64_t{mask_} + 1;
    const uint64_t reach = std::min(length_, size);
    const uint64_t earned = kStartingWindows * size + kComparisonsPerSymbol * length_;
    const uint64_t limit = std::min(earned, comparisons_ + kMostWindowsPerSearch * size);

    // A symbol never seen before keeps the distance: it probably replaced the usual one.
    uint64_t longest = 0;
    const uint32_t symbol = Back(0);
    for (uint64_t back = 1; back < reach && longest <= reach - back && comparisons_ < limit;
         ++back) {
      ++comparisons_;
      if (Back(back) != symbol) continue;
      if (longest > 0 && Back(back + longest - 1) != Back(longest - 1)) continue;
      uint64_t matched = 1;
      while (back + matched < reach && Back(back + matched) == Back(matched)) ++matched;
      comparisons_ += matched;
      // Between equals the earlier wins, as it sits where a longer loop would begin.
      if (matched < longest) continue;
      longest = matched;
      distance_ = static_cast<uint32_t>(back);
    }
    if (longest >= length_ - last_departure_) return Verdict::kRevised;
    last_departure_ = length_;
    return Verdict::kDeparted;
  }

  uint32_t* window_;
  uint32_t mask_;
  uint32_t distance_;
  uint64_t length_ = 0;
  uint64_t last_departure_ = 0;
  uint64_t comparisons_ = 0;
};

}  // namespace ncclspy::preload
