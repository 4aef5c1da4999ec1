#pragma once

#include <cstddef>

#include "absl/functional/function_ref.h"

namespace ncclspy {

// Calls `work` with each of 0 to count - 1, on several cores. Inside another such loop it uses one.
// An exception is thrown again in the caller.
void ParallelFor(size_t count, absl::FunctionRef<void(size_t)> work);

}  // namespace ncclspy
