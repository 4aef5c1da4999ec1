// How a communicator's state follows from the calls that make and end it.
#pragma once

#include "interpose/record/thread_state.h"

namespace ncclspy::preload {

// Asks NCCL for the size, rank and GPU. That is safe only while the communicator is complete and
// idle, which only the thread that drives it can know.
[[gnu::cold, gnu::noinline]] void Describe(Recorder& recorder, Communicator& communicator,
                                           CommHandle handle);

// The calling thread's, or -1.
int CurrentDevice(const CudaDriver* driver);

// Fills in the GPU's fields. `device` is CUDA's ordinal.
void DescribeGpu(const CudaDriver* driver, int device, segment::Communicator& record);

// These end a creation that is still under way. The communicator must be locked.
void MarkReady(segment::Communicator& record, uint64_t now);
void MarkFailed(segment::Communicator& record, uint64_t now);

// An abort ends kernels that had hung, so what shows their progress must stop before it.
void FreezeProgress(Recorder& recorder, const PendingCall& pending);

// For a Finalize, Destroy or Abort that has just been entered.
void BeginTeardown(PendingCall& pending);

// Applies a management call whose fate is now known.
[[gnu::cold, gnu::noinline]] void SettleManagement(ThreadState& thread, const PendingCall& pending);

constexpr bool IsCreation(segment::Op op) {
  return op >= segment::Op::kInit && op <= segment::Op::kGrow;
}
constexpr bool IsTeardown(segment::Op op) {
  return op >= segment::Op::kFinalize && op <= segment::Op::kAbort;
}

}  // namespace ncclspy::preload
