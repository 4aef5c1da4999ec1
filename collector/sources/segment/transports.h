#pragma once

#include <cstdint>

#include "absl/functional/function_ref.h"
#include "collector/model/process.h"
#include "collector/sources/segment/image.h"

namespace ncclspy {

// Gives each membership its transport counters, and notes as losses why any are lacking.
// `membership_of` takes a segment::Communicator::id, and may return kNoMembership.
void AddTransports(const segment::Image& image, absl::FunctionRef<uint16_t(uint32_t)> membership_of,
                   Process& process);

}  // namespace ncclspy
