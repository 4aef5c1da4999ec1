#pragma once

#include <cstdint>

#include "absl/functional/function_ref.h"
#include "collector/model/timing.h"
#include "collector/sources/segment/image.h"

namespace ncclspy {

// The two functions give the process's places for a recorded stack and communicator.
Timing ReadTiming(const segment::Image& image, absl::FunctionRef<uint32_t(uint16_t)> stack_of,
                  absl::FunctionRef<uint16_t(uint32_t)> membership_of);

}  // namespace ncclspy
