#pragma once

#include <algorithm>

#include "collector/model/event.h"

namespace ncclspy {

// Whether one process, which the log does not name, raised this and no step followed. The traceback
// of an exception that ends a process starts where the process did, unlike a thread's or a caught
// one's.
inline bool EndedANamelessProcess(const Event& event) {
  if ((event.role != Role::kException && event.role != Role::kDeath) ||
      event.severity != Severity::kError || !event.ranks.empty() || !event.circumstances ||
      !event.traceback || event.code == Code::kJobKilled)
    return false;
  const Circumstances& around = *event.circumstances;
  return around.times_raised == 1 && around.steps_at_end == around.steps_at_last &&
         std::ranges::any_of(event.traceback->python, [](const Frame& frame) {
           return frame.function == "<module>" || frame.function == "_bootstrap";
         });
}

}  // namespace ncclspy
