// Records the calls on a communicator that no hook sees, as with a statically linked NCCL, from the
// events that NCCL sends its profiler. They show a call once NCCL has taken it, and not its entry.
#pragma once

#include <cstdint>

#include "interpose/record/profiler_abi.h"
#include "interpose/record/thread_state.h"

namespace ncclspy::preload {

// Stands where a call's copy of NCCL would. It can be asked nothing.
inline constexpr Library kUnhookedLibrary = {};

struct UnhookedCommunicator {
  Communicator* communicator;  // Null if there is none.
  uint32_t id;
};

UnhookedCommunicator AddUnhookedCommunicator(Recorder& recorder, const ProfiledCommunicator& told);
void EndUnhookedCommunicator(UnhookedCommunicator unhooked);

// What an event's handle must remember.
enum class UnhookedEvent : uint8_t {
  kPlain,
  kGroup,     // EndUnhookedGroup is due when it stops.
  kCaptured,  // Its children come with each launch of a graph, out of the order of calls.
};
UnhookedEvent RecordUnhookedEvent(UnhookedCommunicator unhooked, const FrameState& caller,
                                  const ProfilerEvent& event, UnhookedEvent parent);
void EndUnhookedGroup();

}  // namespace ncclspy::preload
