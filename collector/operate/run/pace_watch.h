#pragma once

#include <optional>
#include <set>

#include "collector/model/slowdown.h"

namespace ncclspy {

// When `run` looks for a slowdown, and when it speaks of one. It reads no clock and no file.
class PaceWatch {
 public:
  // A slowdown is told once it has held for `hold`. Looks grow rarer, down to one per
  // `longest_interval`, by a schedule that is the same on every node.
  PaceWatch(Nanos start, Nanos hold, Nanos longest_interval);

  // True once for each look.
  bool TakeDueLook(Nanos now);
  // Returns whether to tell of it, which is so once for each pattern.
  bool Record(Nanos now, const std::optional<Slowdown>& found);

  // The latest that was told of, as it was last seen.
  const std::optional<Slowdown>& told() const { return told_; }

 private:
  Nanos start_;
  Nanos hold_;
  Nanos longest_interval_;
  Nanos next_look_;
  std::optional<Slowdown> last_found_;
  Nanos found_since_ = 0;
  std::optional<Slowdown> told_;
  std::set<Slowdown::Pattern> told_patterns_;
};

}  // namespace ncclspy
