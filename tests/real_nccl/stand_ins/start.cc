#include "tests/real_nccl/stand_ins/start.h"

#include "tests/real_nccl/stand_ins/cuda_calls.h"
#include "tests/real_nccl/stand_ins/data_sockets.h"
#include "tests/real_nccl/stand_ins/idling.h"
#include "tests/real_nccl/stand_ins/kernel.h"
#include "tests/real_nccl/stand_ins/library.h"

namespace ncclspy::rig {

void Start() {
  const Library library;
  RedirectCudaCalls(library);
  RedirectDataSockets(library);
  RedirectSpinning(library);
  PrepareKernels(library);
}

}  // namespace ncclspy::rig
