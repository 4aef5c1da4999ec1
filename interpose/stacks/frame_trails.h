// Hashes a list of Python frames without waiting for each link in turn.
//
// The job's own work has pushed the outer frames out of the nearest cache, and a plain walk learns
// each one's address only once the last has arrived. So this keeps the addresses that the previous
// walk from the same frame went through. While each link equals its guess the walk goes on from the
// guess, which lets the processor fetch all frames at once. No guess is read through until the link
// has confirmed it, and the result does not depend on the guesses.
#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>

#include "interpose/stacks/interpreter.h"

namespace ncclspy::preload {

// Ready when zeroed. For one thread.
class FrameTrails {
 public:
  static constexpr uint32_t kMostFrames = 514;

  // Hashes `seed`, and `position_of` each frame from `first` outwards. A frame's link lies at
  // offset `link`. Never 0.
  template <typename Position>
  uint64_t Hash(uint64_t seed, const char* first, ptrdiff_t link, Position position_of) {
    Trail& trail = trails_[reinterpret_cast<uintptr_t>(first) * kMultiplier >> (64 - kTrailBits)];
    uint64_t hash = seed;
    const char* frame = first;
    const auto leads_to = [&](const char* guess) {
      hash = Add(hash, position_of(frame));
      const char* next = Field<const char*>(frame, link);
      frame = guess;
      asm("" : "+r"(frame));  // Or the compiler, finding them equal, goes on from `next`.
      return next == guess;
    };
    const char* const* guess = trail.links;
    for (uint32_t pairs = trail.size / 2; pairs != 0; --pairs, guess += 2) {
      if (!leads_to(guess[0]) || !leads_to(guess[1])) [[unlikely]] {
        return Walk(trail, seed, first, link, position_of);
      }
    }
    if (trail.size == 0 || (trail.size % 2 != 0 && !leads_to(*guess))) [[unlikely]] {
      return Walk(trail, seed, first, link, position_of);
    }
    return hash | 1;
  }

 private:
  static constexpr int kTrailBits = 7;
  static constexpr uint64_t kMultiplier = 0x9e3779b97f4a7c15;

  struct alignas(64) Trail {
    uint32_t size;
    const char* links[kMostFrames];  // The last is null, unless there are more frames.
  };

  // A bijection like Mix, but shorter.
  static uint64_t Add(uint64_t hash, uint64_t word) {
    return std::rotl((hash ^ word) * kMultiplier, 32);
  }

  template <typename Position>
  [[gnu::noinline]] static uint64_t Walk(Trail& trail, uint64_t hash, const char* frame,
                                         ptrdiff_t link, Position position_of) {
    uint32_t size = 0;
    while (frame != nullptr && size != kMostFrames) {
      __builtin_prefetch(frame - 720);  // From 3.11, callers' frames lie just below.
      hash = Add(hash, position_of(frame));
      trail.links[size++] = frame = Field<const char*>(frame, link);
    }
    trail.size = size;
    return hash | 1;
  }

  Trail trails_[1 << kTrailBits];
};

}  // namespace ncclspy::preload
