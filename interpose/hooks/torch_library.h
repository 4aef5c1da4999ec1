// What the preload knows of the loaded PyTorch, all of it from exported names.
#pragma once

#include "interpose/record/nccl_abi.h"
#include "interpose/segment_format.h"

namespace ncclspy::preload {

// Whether it has every function that the record of its waits rests on. A PyTorch that lacked one
// would show calls that never end, or ranks that wait unseen. Only one copy is known.
bool IsKnownTorch(const Library& library);

// Whether a Gloo group's methods lead to the preload. They do not if PyTorch was linked with
// -Bsymbolic, which leaves only its constructor to be seen.
bool AreMethodsHooked(const void* group);

// Sets the count and type of `call` from a std::vector of one tensor, if PyTorch has the stable C
// interface for that, as it does from 2.4 at the latest.
void DescribeTensors(const void* tensors, segment::Call* call);

}  // namespace ncclspy::preload
