#pragma once

#include <functional>
#include <vector>

#include "collector/model/process.h"

namespace ncclspy {

// A rank, and the call that it stopped at.
struct Suspect {
  int rank = 0;
  int process = 0;
  const Call* call = nullptr;  // Into the process's calls.
};

// Comparing lists reads the whole job, which is too slow to do for each of very many faults. Those
// are the program's doing anyway, rather than one rank's.
enum class Effort : uint8_t { kWithTrails, kWithoutTrails };
constexpr Effort EffortFor(size_t faults) {
  return faults <= 16 ? Effort::kWithTrails : Effort::kWithoutTrails;
}

// A process's latest collectives, sends and receives, the latest first. None between is missing.
using RecentCalls = std::vector<const Call*>;

// Leaving out busy communicators lets a list reach further back, as each has a ring of its own.
RecentCalls RecentCallsOf(const Process& process, size_t most,
                          const std::function<bool(int membership)>& includes = nullptr);

}  // namespace ncclspy
