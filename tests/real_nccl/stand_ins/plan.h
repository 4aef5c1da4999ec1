// Turns a kernel's arguments into the steps that its channels must take, cut as on a GPU, since
// the proxy threads count on exactly that many.
#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <span>
#include <vector>

#include "tests/real_nccl/stand_ins/layout.h"
#include "tests/real_nccl/stand_ins/step.h"

namespace ncclspy::rig {

// Works that start and end together. Its lanes run side by side.
struct Stage {
  std::vector<Lane> lanes;
  std::vector<bool> work_is_profiled;
  bool has_started = false;
};

struct ChannelPlan {
  int channel;
  std::deque<Stage> stages;
};

struct Plan {
  Communicator* communicator;
  std::vector<ChannelPlan> channels;
};

// Ends the process at work that is not played. `all_reduce_function` is the library's number for a
// sum of floats with Ring and Simple.
Plan PlanKernel(std::span<const std::byte> arguments, uint32_t all_reduce_function);

}  // namespace ncclspy::rig
