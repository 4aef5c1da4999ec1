#pragma once

#include "collector/model/job.h"

namespace ncclspy {

// NCCL runs ncclAlltoAll, ncclGather and ncclScatter as sends and receives, so they pair with
// those. Where some members call one and others write it out, this rewrites all in the long form.
void ExpandToTransfers(Job& job);

}  // namespace ncclspy
