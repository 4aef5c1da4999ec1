// What the preload does with the events of NCCL's profiler interface.
//
// Under PXN one process's proxy runs another's operations, and is given that process's context and
// parent handle. So both are plain numbers that mean the same in every process, and never pointers.
#pragma once

#include <cstdint>

#include "interpose/record/profiler_abi.h"
#include "interpose/record/unhooked_calls.h"

namespace ncclspy::preload {

// Their ancestors come with them.
inline constexpr int kWantedEvents = kProxyOpEvent | kProxyStepEvent | kKernelEvent;

// One communicator, from `init` to `finalize`.
struct ProfilerContext {
  uint64_t
      number;   // Atomic. What NCCL holds: a hash of the communicator, then the rank. 0 if free.
  void* other;  // The context of the profiler beside the preload.
  bool other_is_on;
  int rank;
  Recorder* recorder;  // Null if nothing is recorded.
  uint32_t transport;
  UnhookedCommunicator unhooked;
};

// Null if there are too many.
ProfilerContext* OpenContext(const ProfiledCommunicator& communicator, void* other,
                             bool other_is_on);
void CloseContext(ProfilerContext& context);
// For another process's number, this process's context of the same communicator. May be null.
ProfilerContext* FindContext(const void* number);

// What the preload needs to know of an event later, in the top 16 bits of its handle. The rest of
// the handle is left for the profiler beside it. No pointer has these values there.
using EventTag = uint16_t;
inline constexpr EventTag kNoTag = 0;
inline constexpr EventTag kEmptyTag = 0x2000;

// `rank` and `parent` are the descriptor's. Returns kNoTag if the event is of no further interest.
EventTag StartEvent(const ProfilerContext& context, const FrameState& caller,
                    const ProfilerEvent& event, int rank, EventTag parent);
// A step needs only its parent.
EventTag StartStep(EventTag parent);
void RecordEventState(EventTag tag, int state);
void StopEvent(EventTag tag);

}  // namespace ncclspy::preload
