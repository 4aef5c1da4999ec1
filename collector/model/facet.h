#pragma once

#include <cstdint>

namespace ncclspy {

// Where evidence came from, the most detailed first. Rules ask for a Facet instead.
enum class Source : uint8_t { kSegment, kFlightRecorder, kLog };

// Something that evidence can show of a process.
enum class Facet : uint8_t {
  kHeartbeat = 1,    // On its own clock, for how long it has been quiet and until when it lived.
  kEveryCall = 2,    // NCCL's calls, counted and compared since the process began.
  kLatestCalls = 4,  // Its latest calls on all of its communicators, in their order.
  kWorkStatus = 8,   // The framework's word on each work, which is one launch: finished or not.
  kSettings = 16,    // Its NCCL_* variables, so that one that is not listed was not set.
};

class Facets {
 public:
  constexpr Facets() : Facets(Source::kSegment) {}
  constexpr explicit Facets(Source source) {
    using enum Facet;
    if (source == Source::kSegment) Set(kHeartbeat, kEveryCall, kLatestCalls, kSettings);
    if (source == Source::kFlightRecorder) Set(kLatestCalls, kWorkStatus);
    if (source == Source::kLog) Set(kWorkStatus);
  }

  constexpr bool has(Facet facet) const { return (bits_ & static_cast<uint8_t>(facet)) != 0; }
  constexpr void Add(Facets more) { bits_ |= more.bits_; }

 private:
  constexpr void Set(auto... facets) { bits_ = (static_cast<uint8_t>(facets) | ...); }

  uint8_t bits_ = 0;
};

}  // namespace ncclspy
