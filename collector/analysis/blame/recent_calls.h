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

// A process's latest collectives, sends and receives, the latest first. None between is missing.
using RecentCalls = std::vector<const Call*>;

// Each communicator has a ring of its own, so the calls reach further back without the busy ones.
RecentCalls RecentCallsOf(const Process& process, size_t most,
                          const std::function<bool(int membership)>& includes = nullptr);

}  // namespace ncclspy
