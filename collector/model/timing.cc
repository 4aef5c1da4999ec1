#include "collector/model/timing.h"

#include <ranges>

namespace ncclspy {

std::optional<double> RecentWaitShare(const Timing& timing) {
  constexpr int kRecentSteps = 16;
  bool shows_waits = !timing.gpu.latest.empty();
  const Times& times = shows_waits ? timing.gpu : timing.host;
  double wait = 0;
  double duration = 0;
  for (const StepTimes& step :
       times.latest | std::views::reverse | std::views::take(kRecentSteps)) {
    shows_waits |= step.has_waited;
    wait += ToSeconds(step.wait);
    duration += ToSeconds(step.duration());
  }
  if (!shows_waits || duration == 0) return std::nullopt;
  return wait / duration;
}

}  // namespace ncclspy
