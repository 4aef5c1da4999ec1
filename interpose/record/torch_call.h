// What the observers of Gloo and of the store share.
#pragma once

#include <cstdint>

#include "interpose/record/thread_state.h"

namespace ncclspy::preload {

// Stands where a call's copy of NCCL would. It can be asked nothing.
inline constexpr Library kTorchLibrary = {};

// A call into PyTorch that is on record and has not returned, or none.
struct OpenCall {
  ThreadState* thread = nullptr;
  uint32_t pending = 0;  // Its place in ThreadState::pending, if it has one.

  // A fork during the call leaves the child with a thread state that is its parent's.
  explicit operator bool() const { return thread != nullptr && thread == ThreadState::Current(); }
};

}  // namespace ncclspy::preload
