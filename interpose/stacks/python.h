// Reads the calling thread's CPython frames without the GIL. They cannot change while the thread is
// inside an NCCL call, and they keep their code objects alive.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "interpose/segment_format.h"
#include "interpose/stacks/frame_trails.h"

namespace ncclspy::preload {

inline constexpr uint32_t kMostPythonFrames = 256;

// Looks for an interpreter in the process, unless one was found before, and notes what it finds.
void AttachToPython(segment::Process& process);

// Equal values mean equal seeds and Python stacks. 0 when the thread is not Python's.
uint64_t PythonFingerprint(uint64_t seed, FrameTrails& trails);

struct PythonStack {
  struct Frame {
    const void* function;  // These two are str objects.
    const void* file;
    int line;
  };
  Frame frames[kMostPythonFrames];  // Innermost first.
  uint32_t size;
  bool truncated;
};

void ReadPythonStack(PythonStack* stack);

// Whether any frame's file ends with `file`.
bool IsCalledThrough(const char* file);

// Whether the innermost frame's file ends with `file`. If it is `function` too, those of its first
// arguments that are ints go into `arguments`. This works before AttachToPython.
bool ReadCallerArguments(const char* file, const char* function, std::span<long> arguments);

}  // namespace ncclspy::preload
