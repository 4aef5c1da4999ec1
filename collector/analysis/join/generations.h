#pragma once

#include <vector>

#include "collector/model/process.h"

// A launcher that restarts a job first ends all its ranks. So on each host, the processes that bear
// one launcher's variables come in generations, and no job has processes of two. Restart counts
// cannot show this alone: torchrun counts a restart only on the node that failed.
namespace ncclspy {

struct Generation {
  int series = -1;        // Equal for one launcher's processes on one host; -1 without a launcher.
  int number = 0;         // Within the series, from the oldest.
  bool replaced = false;  // A later generation has been seen.
};

// One for each process.
std::vector<Generation> FindGenerations(const std::vector<Process>& processes);

// Its first NCCL call, or when it was seen without one.
Nanos BirthOf(const Process& process);

}  // namespace ncclspy
