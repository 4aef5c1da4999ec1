#pragma once

#include "tests/real_nccl/stand_ins/library.h"

namespace ncclspy::rig {

// Sends NCCL's calls of its built-in CUDA runtime to the simulator's, and its kernels to the CPU.
void RedirectCudaCalls(const Library& library);

}  // namespace ncclspy::rig
