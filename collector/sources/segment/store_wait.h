#pragma once

#include "collector/model/process.h"
#include "collector/sources/segment/image.h"
#include "collector/sources/segment/stack_table.h"

namespace ncclspy {

// If the process's last act was a wait on the store that has not succeeded, adds that as its last
// call. The calls and the liveness must have been filled in.
void AddStoreWait(const segment::Image& image, SegmentStacks& stacks, Process& process);

}  // namespace ncclspy
