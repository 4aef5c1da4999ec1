// Records the rendezvous, and waits on PyTorch's stores.
//
// A launcher uses a store too, so a process counts as a rank, and gets its segment, only once it
// does what no launcher does: it opens the store for init_process_group, or uses a group's keys.
#pragma once

#include <cstdint>

#include "interpose/record/torch_call.h"

namespace ncclspy::preload {

OpenCall EnterConnection(const FrameState& caller, const void* store, const char* host,
                         uint16_t port);
void NoteFileStore(const void* store, const char* path);

// None for a helper thread that has issued no call, since such a thread may wait for ever.
OpenCall EnterKeyWait(const FrameState& caller, const char* key);
void LeaveStoreWait(OpenCall open, bool returned);

// Notes the store as the rendezvous if there was none. Returns what tells it from the process's
// other stores, and is equal for its other users.
uint64_t MeetAtStore(Recorder& recorder, const void* store);

}  // namespace ncclspy::preload
