// The unit of a kernel's progress: take a slice from a peer, add to it, keep it, pass it on.
#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>

#include "tests/real_nccl/stand_ins/layout.h"

namespace ncclspy::rig {

// Any of the pointers may be null. With both `from` and `input`, their floats are added.
struct Step {
  Connection* from = nullptr;
  Connection* to = nullptr;
  const std::byte* input = nullptr;
  std::byte* output = nullptr;
  size_t bytes = 0;
  uint64_t slots = 1;
};

// Steps that must be taken in order.
using Lane = std::deque<Step>;

// Whether its data has arrived and its result has a place to go.
bool IsReady(const Step& step);
void Take(const Step& step);
bool HasUnsentData(const Connection& to);

}  // namespace ncclspy::rig
