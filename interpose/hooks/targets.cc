#include "interpose/hooks/targets.h"

#include <dlfcn.h>

#include "interpose/base/atomic.h"
#include "interpose/base/host_state.h"
#include "interpose/base/loader.h"
#include "interpose/base/memory.h"
#include "interpose/base/settings.h"
#include "interpose/base/text.h"
#include "interpose/base/warn.h"

namespace ncclspy::preload {
namespace {

constexpr uint32_t kMostCallers = 64;
constexpr uintptr_t kGeneratedCodePage = 4096;
// As a caller's `end`: it was unloaded. Its place is never reused, as a thread may be reading it.
constexpr uintptr_t kUnloaded = 1;

const Library* libraries[kMostLibraries];

// A module that calls the exports. Two of them can be linked to different copies of a library.
struct CallerRange {
  uintptr_t begin;
  uintptr_t end;  // Vouches for the rest.
  uint64_t path_hash;
};
CallerRange caller_ranges[kMostCallers];
uint32_t claimed_callers = 0;
bool has_usual_caller[kHookCount];
Target caller_targets[kMostCallers][kHookCount];

Target stand_in_targets[kHookCount][kStandIns];

Target LoadTarget(const Target& target) {
  void* function = Load(target.function);
  return {function, Load(target.library)};
}

void* FindOutside(void* handle, const char* name) {
  void* function = FindSymbol(handle, name);
  return IsOwnAddress(function) ? nullptr : function;
}

// Looks in the module and its dependencies.
void* FindFromModule(const char* path, const char* name) {
  void* handle = *path != '\0' ? OpenIfLoaded(path) : nullptr;
  if (handle == nullptr) return nullptr;
  void* function = FindOutside(handle, name);
  NextDlclose()(handle);
  return function;
}

// Under whatever name, or linked in statically.
bool HoldsNccl(const LoadedModule& module) {
  return module.Contains(
      reinterpret_cast<uintptr_t>(FindFromModule(module.path, "ncclGetVersion")));
}

// It is NCCL and nothing else, so none of its calls is the job's.
bool IsNcclModule(const char* path) {
  const char* name = BaseName(path);
  return StartsWith(name, "libnccl.") || StartsWith(name, "librccl.");
}

// Another interposer in front of NCCL may lack the function, and NCCL then comes after it.
template <typename Function>
void FindCompanion(void* handle, const char* name, Function* function) {
  if (!FindSymbol(handle, name, function)) FindSymbol(RTLD_NEXT, name, function);
}

// Null when memory is short.
Library* NewLibrary(const LoadedModule& module, void* handle, uint32_t index) {
  auto* library = MapArray<Library>(1);
  if (library == nullptr) return nullptr;
  *library = {.handle = handle,
              .index = index,
              .is_rccl = std::strstr(BaseName(module.path), "rccl") != nullptr ||
                         FindSymbol(handle, "hipStreamCreate") != nullptr,
              .begin = module.begin,
              .end = module.end};
  FindCompanion(handle, "ncclGetVersion", &library->get_version);
  FindCompanion(handle, "ncclGetLastError", &library->get_last_error);
  FindCompanion(handle, "ncclCommCount", &library->comm_count);
  FindCompanion(handle, "ncclCommUserRank", &library->comm_user_rank);
  FindCompanion(handle, "ncclCommCuDevice", &library->comm_device);
  return library;
}

// Null if there are too many. The handles are never closed, so the functions stay where they are.
const Library* LibraryOf(Hook hook, void* function) {
  LoadedModule module;
  if (!FindModule(reinterpret_cast<uintptr_t>(function), &module)) return nullptr;
  OpenIfLoaded(module.path);
  // Group state belongs to the copy of NCCL, whichever interposer stands in front of this function.
  if (IsNcclHook(hook) && FindFromModule(module.path, "ncclGetVersion") == nullptr) {
    FindModule(reinterpret_cast<uintptr_t>(FindOutside(RTLD_NEXT, "ncclGetVersion")), &module);
  }
  void* handle = OpenIfLoaded(module.path);
  for (uint32_t i = 0; handle != nullptr && i < kMostLibraries; ++i) {
    if (Load(libraries[i]) == nullptr) {
      Library* made = NewLibrary(module, handle, i);
      if (made == nullptr) return nullptr;
      if (!Claim(libraries[i], made)) UnmapArray(made, 1);
    }
    if (const Library* library = Load(libraries[i]); library->handle == handle) return library;
  }
  Warn(Cause::kTooManyLibraries, "not recording calls into %s: too many copies are loaded",
       module.path);
  return nullptr;
}

// The loader looks in the global scope first, and then among the caller's own dependencies.
void* FindAsLoaderWould(Hook hook, const LoadedModule& caller) {
  void* global = FindOutside(RTLD_NEXT, NameOf(hook));
  void* local = FindFromModule(caller.path, NameOf(hook));
  if (global == nullptr || local == nullptr) return global != nullptr ? global : local;
  // The runtime's symbols are versioned, so CUDA 12's never answers for 13's. Nor must one copy of
  // NCCL be handed the other's communicators.
  LoadedModule provider;
  FindModule(reinterpret_cast<uintptr_t>(global), &provider);
  const bool is_other_copy = StartsWith(BaseName(provider.path), "libcudart") ||
                             (IsNcclHook(hook) && HoldsNccl(caller) && HoldsNccl(provider));
  return is_other_copy ? local : global;
}

// The caller is an interposer in front of the preload, and this is the function that hands calls
// on.
bool LeadsBack(Hook hook, void* function, const LoadedModule& caller) {
  return caller.Contains(reinterpret_cast<uintptr_t>(function)) &&
         function == FindOutside(RTLD_DEFAULT, NameOf(hook));
}

// For a caller that is not linked to the library: a tail call, or one through a function pointer.
void* FindAnywhere(Hook hook, const LoadedModule& caller) {
  if (IsNcclHook(hook) && FindFromModule(caller.path, "ncclGetVersion") != nullptr) return nullptr;
  for (const Library* const& slot : libraries) {
    const Library* library = Load(slot);
    if (library == nullptr) break;
    void* function = FindOutside(library->handle, NameOf(hook));
    if (function != nullptr && !LeadsBack(hook, function, caller)) return function;
  }
  for (const char* name =
           "libnccl.so.2\0librccl.so.1\0libcudart.so.13\0libcudart.so.12\0"
           "libcudart.so.11.0\0libcuda.so.1\0libtorch_cpu.so\0";
       *name != '\0'; name += std::strlen(name) + 1) {
    if (void* function = FindFromModule(name, NameOf(hook))) return function;
  }
  return nullptr;
}

LoadedModule CallerAt(uintptr_t address) {
  LoadedModule module;
  if (!FindModule(address, &module)) {
    module.begin = address / kGeneratedCodePage * kGeneratedCodePage;
    module.end = module.begin + kGeneratedCodePage;
  }
  return module;
}

[[gnu::cold, gnu::noinline]] Target ResolveTarget(Hook hook, uintptr_t return_address,
                                                  uint32_t row) {
  const KeepHostState keep;
  const LoadedModule caller = CallerAt(return_address);
  Target target = {FindAsLoaderWould(hook, caller)};
  if (target.function == nullptr || LeadsBack(hook, target.function, caller)) {
    target.function = FindAnywhere(hook, caller);
  }
  if (target.function == nullptr) {
    Warn(Cause::kMissingFunction, "%s was called, but no loaded library has it", NameOf(hook));
    return target;
  }
  target.library = LibraryOf(hook, target.function);
  if (IsDisabled() || IsNcclModule(caller.path)) target.library = nullptr;

  if (row == kMostCallers && Load(claimed_callers) < kMostCallers) {
    row = AtomicAdd(claimed_callers, 1) - 1;
    if (row >= kMostCallers) return target;
    caller_ranges[row].path_hash = caller.path_hash;
    Store(caller_ranges[row].begin, caller.begin);
    Store(caller_ranges[row].end, caller.end);
  }
  if (row == kMostCallers) return target;
  Store(caller_targets[row][static_cast<int>(hook)].library, target.library);
  Store(caller_targets[row][static_cast<int>(hook)].function, target.function);

  UsualCaller& usual = usual_callers[static_cast<int>(hook)];
  if (!IsNcclModule(caller.path) &&
      !__atomic_exchange_n(&has_usual_caller[static_cast<int>(hook)], true, __ATOMIC_ACQ_REL)) {
    usual.target = target;
    usual.begin = caller.begin;
    Store(usual.end, caller.end);
  }
  return target;
}

}  // namespace

Target SearchCallers(Hook hook, uintptr_t return_address) {
  for (uint32_t row = 0; row < kMostCallers; ++row) {
    const uintptr_t end = Load(caller_ranges[row].end);
    if (end == 0) break;
    if (return_address >= end || return_address < Load(caller_ranges[row].begin)) continue;
    const Target target = LoadTarget(caller_targets[row][static_cast<int>(hook)]);
    return target.function != nullptr ? target : ResolveTarget(hook, return_address, row);
  }
  return ResolveTarget(hook, return_address, kMostCallers);
}

void ForgetUnloadedCallers() {
  for (CallerRange& range : caller_ranges) {
    const uintptr_t end = Load(range.end);
    if (end <= kUnloaded) continue;
    const LoadedModule now = CallerAt(range.begin);
    if (now.begin == range.begin && now.end == end && now.path_hash == range.path_hash) continue;
    Store(range.end, kUnloaded);
    for (UsualCaller& usual : usual_callers) {
      if (Load(usual.end) == end) Store(usual.end, kUnloaded);
    }
  }
}

void* VisibleToCaller(Hook hook, uintptr_t return_address) {
  return FindAsLoaderWould(hook, CallerAt(return_address));
}

int AssignStandIn(Hook hook, void* function) {
  const Library* library = LibraryOf(hook, function);
  for (int i = 0; library != nullptr && i < kStandIns; ++i) {
    Target& target = stand_in_targets[static_cast<int>(hook)][i];
    if (!Claim(target.function, function)) continue;
    Store(target.library, library);
    return i;
  }
  Warn(Cause::kTooManyLibraries, "not recording one %s: too many copies are loaded", NameOf(hook));
  return -1;
}

Target TargetOfStandIn(Hook hook, int stand_in) {
  return LoadTarget(stand_in_targets[static_cast<int>(hook)][stand_in]);
}

}  // namespace ncclspy::preload
