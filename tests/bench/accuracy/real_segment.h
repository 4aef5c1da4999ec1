#pragma once

#include "collector/model/process.h"

namespace ncclspy::accuracy {

// Has a real process make the modelled one's calls under libncclspy.so, and reads its segment.
// Calls, counts, histories, hashes, stacks and losses then come from that segment. Times, GPU
// progress and communicator management stay the model's. `modelled` must hold every call.
Process ThroughRealSegment(Process modelled, const char* segment_size);

}  // namespace ncclspy::accuracy
