// Plays NCCL's kernels on the thread of the simulator's stream, all channels in turn.
#pragma once

#include <cstddef>
#include <vector>

#include "tests/real_nccl/stand_ins/library.h"

namespace ncclspy::rig {

using KernelArguments = std::vector<std::byte>;

void PrepareKernels(const Library& library);
// Never returns if the library is not the version whose layouts are known.
void RunKernel(const KernelArguments& arguments);

}  // namespace ncclspy::rig
