#pragma once

#include <array>
#include <limits>
#include <vector>

#include "collector/model/job.h"

namespace ncclspy {

// Puts the instants of a job's processes on common axes. Neither way of doing so can be trusted
// alone: wall clocks may be skewed, and a rank may always be late to its calls.
class CommonClocks {
 public:
  using Instant = std::array<Nanos, 2>;  // By the wall clock, and as aligned on matched calls.

  explicit CommonClocks(const Job& job);

  Instant At(int process, Nanos time) const {
    return {time + offsets_[process][0], time + offsets_[process][1]};
  }

 private:
  std::vector<Instant> offsets_;
};

// A time in which several counters are all known to have stood still. Counters that were sampled at
// different moments can be compared only if it is not empty.
class StillTime {
 public:
  void NotBefore(const CommonClocks::Instant& instant);
  void NotAfter(const CommonClocks::Instant& instant);
  void Within(const StillTime& other);

  // The lesser of the two axes' answers. 0 until both ends are set.
  Nanos length() const;

 private:
  static constexpr Nanos kOpen = std::numeric_limits<Nanos>::max();

  CommonClocks::Instant from_ = {-kOpen, -kOpen};
  CommonClocks::Instant until_ = {kOpen, kOpen};
};

}  // namespace ncclspy
