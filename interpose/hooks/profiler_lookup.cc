#include "interpose/hooks/profiler_lookup.h"

#include <dlfcn.h>
#include <link.h>
#include <unistd.h>

#include <climits>
#include <cstdio>
#include <cstdlib>

#include "interpose/base/atomic.h"
#include "interpose/base/host_state.h"
#include "interpose/base/loader.h"
#include "interpose/base/lock.h"
#include "interpose/base/memory.h"
#include "interpose/base/settings.h"
#include "interpose/base/text.h"
#include "interpose/base/warn.h"
#include "interpose/hooks/profiler.h"

namespace ncclspy::preload {
namespace {

constexpr char kDefaultProfiler[] = "libnccl-profiler.so";
constexpr char kProfilerSymbol[] = "ncclProfiler_v";
constexpr char kNetworkSymbol[] = "ncclNetPlugin_v";
constexpr int kFirstVersionWithFallback = 5;

void* own_handle = nullptr;
// Only one library is answered for, or a list of profilers would have each step counted twice.
void* answered_handle = nullptr;

// Without a profiler library, NCCL 2.28 and later look for a profiler in the network plugin.
Mutex network_plugin_mutex;
char network_plugin[PATH_MAX];

const char* PathOf(void* handle) {
  link_map* loaded = nullptr;
  return dlinfo(handle, RTLD_DI_LINKMAP, static_cast<void*>(&loaded)) == 0 ? loaded->l_name : "";
}

// NCCL tries NCCL_PROFILER_PLUGIN as it is, and then as a suffix unless it names a file.
bool IsLastTry(const char* name) {
  const char* chosen = getenv("NCCL_PROFILER_PLUGIN");
  if (chosen == nullptr || *chosen == '\0') return std::strcmp(name, kDefaultProfiler) == 0;
  if (std::strchr(chosen, '/') != nullptr || (StartsWith(chosen, "lib") && EndsWith(chosen, ".so")))
    return std::strcmp(name, chosen) == 0;
  char suffixed[NAME_MAX + 1];
  std::snprintf(suffixed, sizeof(suffixed), "libnccl-profiler-%s.so", chosen);
  return std::strcmp(name, suffixed) == 0;
}

// The caller's RUNPATH has folders that the preload's own dlopen would not look in.
bool IsOnSearchPath(const char* name, uintptr_t caller) {
  LoadedModule module;
  if (std::strchr(name, '/') != nullptr || !FindModule(caller, &module)) return false;
  void* handle = OpenIfLoaded(*module.path != '\0' ? module.path : nullptr);
  Dl_serinfo size;
  if (handle == nullptr || dlinfo(handle, RTLD_DI_SERINFOSIZE, &size) != 0) return false;
  char* memory = MapArray<char>(size.dls_size);
  if (memory == nullptr) return true;
  auto* search = reinterpret_cast<Dl_serinfo*>(memory);
  *search = size;
  bool is_there = false;
  if (dlinfo(handle, RTLD_DI_SERINFO, search) == 0) {
    const Dl_serpath* folders = search->dls_serpath;
    for (unsigned i = 0; i < search->dls_cnt && !is_there; ++i) {
      char path[PATH_MAX];
      std::snprintf(path, sizeof(path), "%s/%s", folders[i].dls_name, name);
      is_there = access(path, F_OK) == 0;
    }
  }
  UnmapArray(memory, size.dls_size);
  return is_there;
}

void NoteNetworkPlugin(void* handle, const char* name) {
  if (FindSymbol(handle, name) == nullptr) return;
  const char* path = PathOf(handle);
  const Locked locked(network_plugin_mutex);
  CopyText(network_plugin, path);
}

const void* TableOf(void* library, int version) {
  char name[sizeof(kProfilerSymbol) + 12];
  std::snprintf(name, sizeof(name), "%s%d", kProfilerSymbol, version);
  return library != nullptr ? FindSymbol(library, name) : nullptr;
}

// The library whose profiler NCCL would have used, or null. `version` is the first it asks for.
void* LibraryBehind(void* handle, int version) {
  if (handle != Load(own_handle)) return handle;
  static int newest_asked = 0;
  Claim(newest_asked, version);
  char path[PATH_MAX];
  {
    const Locked locked(network_plugin_mutex);
    CopyText(path, network_plugin);
  }
  const bool falls_back = Load(newest_asked) >= kFirstVersionWithFallback && *path != '\0';
  return falls_back ? OpenIfLoaded(path) : nullptr;
}

void* AnswerForProfiler(void* handle, int version) {
  if (void* answered = Load(answered_handle); answered != nullptr && answered != handle)
    return nullptr;
  void* library = LibraryBehind(handle, version);
  const void* other = TableOf(library, version);
  if (version < kOldestProfilerVersion || version > kNewestProfilerVersion) {
    if (other != nullptr) GiveWayToOtherProfiler("its interface version is not one of 4 to 8");
    return const_cast<void*>(other);
  }
  // NCCL goes on to ask for older versions, and the other profiler must get the one that it has.
  for (int older = version - 1; other == nullptr && older > 0; --older) {
    if (TableOf(library, older) != nullptr) return nullptr;
  }
  if (!Claim(answered_handle, handle)) return nullptr;
  // NCCL closes the library with its last communicator, and the handle must stay the same.
  if (library != nullptr) OpenIfLoaded(PathOf(library));
  return ProfilerTable(version, other);
}

}  // namespace

void* OpenProfilerLibrary(const char* name, int flags, uintptr_t caller) {
  const KeepHostState keep;
  if (IsOwnAddress(caller) || (flags & RTLD_NOLOAD) != 0 || !IsLastTry(name) || !WantsTransport() ||
      IsOnSearchPath(name, caller))
    return nullptr;
  if (void* handle = NextDlopen()(name, flags)) return handle;
  const char* error = dlerror();
  if (std::strcmp(name, kDefaultProfiler) != 0)
    Warn(Cause::kProfilerMissing, "NCCL_PROFILER_PLUGIN names a profiler that does not load: %s",
         error);
  Store(own_handle, OpenIfLoaded(OwnModule().path));
  return Load(own_handle);
}

void* AnswerPluginLookup(void* handle, const char* name) {
  const bool is_profiler = StartsWith(name, kProfilerSymbol);
  if (handle == RTLD_DEFAULT || handle == RTLD_NEXT ||
      !(is_profiler || StartsWith(name, kNetworkSymbol)) || !WantsTransport())
    return nullptr;
  const KeepHostState keep;
  if (is_profiler)
    return AnswerForProfiler(handle,
                             static_cast<int>(LeadingNumber(name + std::strlen(kProfilerSymbol))));
  NoteNetworkPlugin(handle, name);
  return nullptr;
}

}  // namespace ncclspy::preload
