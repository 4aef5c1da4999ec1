#pragma once

#include <optional>
#include <vector>

#include "collector/analysis/activity/activity.h"
#include "collector/analysis/rules/candidate.h"

namespace ncclspy {

// ncclUnhandledCudaError, ncclSystemError or ncclRemoteError.
bool IsFromEnvironment(const NcclError& error);

// The first error, from `since` on, by which NCCL told it that a peer had failed or gone; or null.
const NcclError* LossOfPeer(const Process& process, Nanos since = 0);

// A system, CUDA or network error from NCCL after which a rank made no more calls.
std::optional<Candidate> FindFatalNcclError(const Context& context);

// The errors that NCCL returned, with equal ones folded.
std::vector<Finding> ListNcclErrors(const Job& job);

}  // namespace ncclspy
