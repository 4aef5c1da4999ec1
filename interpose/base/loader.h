// Questions for the dynamic loader. Those that open or look up take the loader's lock, so they are
// never asked under one of the preload's own: a library's constructor may be calling NCCL.
#pragma once

#include <cstddef>
#include <cstdint>

namespace ncclspy::preload {

using DlsymFunction = void* (*)(void* handle, const char* name);

// The C library's dlsym, and the one that would be called without this preload: they differ when
// another library wraps it too.
DlsymFunction SystemDlsym();
DlsymFunction NextDlsym();

// The dlopen that would be called without this preload.
using DlopenFunction = void* (*)(const char* name, int flags);
DlopenFunction NextDlopen();

// What the trampoline of dlopen or dlsym is to do. It comes back in two registers.
template <typename Function>
struct Route {
  Function jump_to;  // If not null, the trampoline jumps there with the original arguments.
  void* result;      // Otherwise it returns this.
};

// The dlclose that would be called without this preload.
using DlcloseFunction = int (*)(void* handle);
DlcloseFunction NextDlclose();

// These leave no error behind for dlerror.
void* FindSymbol(void* handle, const char* name);
void* OpenIfLoaded(const char* path);

template <typename Function>
bool FindSymbol(void* handle, const char* name, Function* function) {
  *function = reinterpret_cast<Function>(FindSymbol(handle, name));
  return *function != nullptr;
}

struct LoadedModule {
  uintptr_t begin = 0;
  uintptr_t end = 0;
  uintptr_t bias = 0;
  const char* path = "";   // Empty for the executable.
  uint64_t path_hash = 0;  // Unlike `path`, it outlives the module.
  int position = 0;        // In load order.
  const uint8_t* build_id = nullptr;
  size_t build_id_size = 0;

  bool Contains(uintptr_t address) const { return address >= begin && address < end; }
};

bool FindModule(uintptr_t address, LoadedModule* module);

// How many modules have been unloaded so far.
uint64_t UnloadCount();

// Whether the address lies in the preload itself.
bool IsOwnAddress(uintptr_t address);
inline bool IsOwnAddress(const void* address) {
  return IsOwnAddress(reinterpret_cast<uintptr_t>(address));
}
LoadedModule OwnModule();

}  // namespace ncclspy::preload
