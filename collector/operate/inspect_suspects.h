#pragma once

#include <functional>

#include "collector/analysis/diagnose.h"
#include "collector/model/evidence.h"
#include "collector/operate/host_events.h"
#include "collector/sources/live/procfs.h"

namespace ncclspy {

struct SuspectOptions {
  // Find out only what may change the verdict, not what explains it.
  bool verdict_only = false;
  // The evidence will meet that of other nodes, whose ranks may wait for unstarted ones here.
  bool is_for_other_nodes = false;
  // The evidence is of one job. A rank that began after that had ended is of the next attempt.
  bool is_of_one_job = false;
  HostBaseline baseline;
  // Whether to mention a process with these variables that has not called NCCL. Null for all.
  std::function<bool(const Variables&)> is_of_interest;
};

// Adds what this node can tell about the processes in `evidence`, which were just read from its
// segments: ranks that have not called NCCL yet, where live suspects are, and the host's errors.
// The processes of a job that is moving are never looked at.
void InspectSuspects(Evidence& evidence, const DiagnosisOptions& diagnosis,
                     const SuspectOptions& options = {});

}  // namespace ncclspy
