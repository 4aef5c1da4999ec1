// Observes PyTorch's autograd engine, and the labels that PyTorch gives to its profiler.
#pragma once

#include "interpose/record/torch_call.h"

namespace ncclspy::preload {

// The calling thread is one of autograd's own, and has made no call yet.
void NoteAutogradThread();

// The thread that calls backward() records its own stack here. Autograd's threads then only refer
// to that record, so none reads another thread's frames.
OpenCall EnterBackward(const FrameState& caller);
void LeaveBackward(OpenCall open);

// A name that was given to torch.profiler.record_function.
void NoteLabel(const char* label);

}  // namespace ncclspy::preload
