// How NCCL comes to take the preload for its profiler. NCCL's own search runs as it would have, so
// a profiler that it finds is the one that it would have used.
#pragma once

#include <cstdint>

namespace ncclspy::preload {

// For a dlopen. Where this is NCCL's last try to open a profiler and there is none, it gives the
// preload's own handle. Null if the loader is to answer.
void* OpenProfilerLibrary(const char* name, int flags, uintptr_t caller);

// For a dlsym. Where NCCL asks for a profiler's table, it gives the preload's, which passes events
// on to the library's own. Null if the loader is to answer.
void* AnswerPluginLookup(void* handle, const char* name);

}  // namespace ncclspy::preload
