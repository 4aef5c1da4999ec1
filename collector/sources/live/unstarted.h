#pragma once

#include <optional>
#include <string>
#include <vector>

#include "collector/model/process.h"
#include "collector/sources/live/procfs.h"

namespace ncclspy {

// A process that has the preload and looks like a rank, but has no segment, as it has neither
// reached PyTorch's rendezvous nor called NCCL.
struct UnstartedRank {
  int pid = 0;
  Variables environment;
};

// Those that would write to our segment folder. Launchers, shells and helpers of ranks are left
// out. `recorded` are the pids that have a segment.
std::vector<UnstartedRank> FindUnstartedRanks(const ProcessTable& table,
                                              const std::vector<int>& recorded);

// Whether it may be no rank at all, but what started `process`. A launcher has no children to show
// for it once its ranks have ended, but it is older than they are, and has no local rank.
bool MayHaveLaunched(const UnstartedRank& rank, const Process& process, const ProcessTable& table);

// Whether `process` started it and has ended or is ending, as a rank leaves multiprocessing's
// resource tracker behind. It has that rank's variables, and soon no parent to show whose it is.
bool IsOrphanOf(const Process& unstarted, const Process& process);

// Whether `process` has ended, and was last seen alive before this one started.
bool BeganAfterEndOf(const Process& unstarted, const Process& process);

// One sentence.
std::string DescribeUnstarted(const std::vector<int>& pids);

// The rank as a process without calls.
Process ProcessOfUnstarted(const UnstartedRank& rank, const ProcessTable& table);

// Whether their job has more ranks than these, which may be waiting for them.
bool HasRanksElsewhere(const std::vector<Process>& unstarted);

// As ProcessOfUnstarted, if it belongs to the same launch as `sibling`.
std::optional<Process> AsSiblingOf(const UnstartedRank& rank, const Process& sibling,
                                   const ProcessTable& table);

}  // namespace ncclspy
