// This thread's open group. A call outside any group is a group of its own.
#pragma once

#include <functional>

#include "tools/sim/nccl/api_events.h"
#include "tools/sim/nccl/communicator.h"

namespace ncclspy::sim {

// The part of a call that blocks the host: creating a communicator, for example.
struct HostJob {
  SharedCommunicator communicator;  // Busy meanwhile, if it is non-blocking.
  std::function<ncclResult_t()> run;
  std::function<void()> afterwards;  // Runs once the communicator reports that it is ready.
};

void StartGroup();
// The outermost end runs the jobs and launches the batches, unless `simulate` or a call in the
// group failed. For non-blocking communicators it does so later, and returns ncclInProgress.
ncclResult_t EndGroup(bool simulate = false);
// Spoils the open group, if there is one. Returns `error`.
ncclResult_t FailGroup(ncclResult_t error);

ncclResult_t Submit(HostJob job);
ncclResult_t Submit(const SharedCommunicator& communicator, cudaStream_t stream,
                    const std::function<void(Batch&)>& add);
// From within `add`: tells the profiler of a call.
ApiCall ReportCall(const Communicator& communicator, const CallArguments& call);

}  // namespace ncclspy::sim
