// Decides what each dlopen call does, for the trampoline in loader_trampolines.S. NCCL asks for a
// profiler only of a library that it could open.
#include "interpose/base/loader.h"
#include "interpose/hooks/profiler_lookup.h"

namespace ncclspy::preload {

// A sanitizer's runtime may come through here before it is ready, so this calls nothing that it
// wraps unless the name has "nccl" in it.
extern "C" [[gnu::no_sanitize("address", "thread", "undefined"), gnu::used]] Route<DlopenFunction>
ncclspy_route_dlopen(const char* name, int flags, uintptr_t caller) {
  for (const char* at = name; at != nullptr && *at != '\0'; ++at) {
    if (at[0] != 'n' || at[1] != 'c' || at[2] != 'c' || at[3] != 'l') continue;
    if (void* handle = OpenProfilerLibrary(name, flags, caller)) return {.result = handle};
    break;
  }
  return {NextDlopen()};
}

}  // namespace ncclspy::preload
