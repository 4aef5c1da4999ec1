// The preload as NCCL's profiler, alone or in front of another one. The other gets its own contexts
// and handles back, and only the events that its own mask asks for.
#pragma once

#include "interpose/record/profiler_abi.h"

namespace ncclspy::preload {

// The table for ncclProfiler_vN. `other` is the other profiler's table of that version, or null.
void* ProfilerTable(int version, const void* other);

// Stops counting for good, and says why.
void GiveWayToOtherProfiler(const char* reason);

}  // namespace ncclspy::preload
