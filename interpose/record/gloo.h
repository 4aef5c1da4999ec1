// Records PyTorch's Gloo groups as communicators. A group's handle is its ProcessGroupGloo.
#pragma once

#include "interpose/record/calls.h"
#include "interpose/record/torch_call.h"

namespace ncclspy::preload {

// `key` is the first that the group uses in `store`.
OpenCall EnterGlooCreation(const FrameState& caller, void* group, int rank, int size,
                           const void* store, const char* key);
void LeaveGlooCreation(OpenCall open, bool returned);

OpenCall EnterGlooDestruction(const FrameState& caller, void* group);
void LeaveGlooCall(OpenCall open, bool returned);

// Before a worker can see `work`.
void RecordGlooCollective(const FrameState& caller, void* group, segment::Call call,
                          const void* work);

// A peer of -1 is any source. `work` is null if the call threw.
OpenCall EnterGlooTransfer(const FrameState& caller, void* group, const segment::Call& call);
void LeaveGlooTransfer(OpenCall open, const void* work);

// `progress` is kUnfinished, kFinished or kBroken. For any thread.
void NoteGlooWork(const void* work, segment::CallFlags progress);

// The process uses a Gloo that cannot be recorded. It gets a segment to say so.
void StateUnknownTorch();

}  // namespace ncclspy::preload
