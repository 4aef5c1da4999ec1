#include "collector/model/training.h"

#include <algorithm>
#include <ranges>

namespace ncclspy {

std::optional<BackwardPass> LatestPassAt(const Training& training, Nanos time) {
  const std::vector<BackwardPass>& passes = training.passes;
  if (passes.empty() || time == 0) return std::nullopt;
  const auto next = std::ranges::upper_bound(passes, time, {}, &BackwardPass::began);
  BackwardPass latest = next == passes.begin() ? BackwardPass{} : *(next - 1);
  if (next != passes.end() && next->number != latest.number + 1) return std::nullopt;
  if (latest.stepped > time) latest.stepped = 0;
  return latest;
}

std::string ModuleAt(const Training& training, uint8_t thread, Nanos time) {
  const std::vector<ModuleTurn>& turns = training.module_turns;
  const auto next = std::ranges::upper_bound(turns, time, {}, &ModuleTurn::began);
  for (const ModuleTurn& turn : std::ranges::subrange(turns.begin(), next) | std::views::reverse) {
    if (thread != 0 && turn.thread == thread) return training.module_names[turn.name];
  }
  return "";
}

}  // namespace ncclspy
