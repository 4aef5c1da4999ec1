// Decides what each dlsym call does, for the trampoline in loader_trampolines.S. Callers that look
// NCCL up by name would otherwise bypass the preload.
#include <dlfcn.h>

#include <cstring>

#include "interpose/base/host_state.h"
#include "interpose/base/loader.h"
#include "interpose/base/settings.h"
#include "interpose/base/text.h"
#include "interpose/hooks/hooks.h"
#include "interpose/hooks/profiler_lookup.h"
#include "interpose/hooks/targets.h"

namespace ncclspy::preload {

using DlsymRoute = Route<DlsymFunction>;

namespace {

DlsymRoute Found(Hook hook, void* function) {
  const int stand_in = IsDisabled() || IsTorchHook(hook) ? -1 : AssignStandIn(hook, function);
  dlerror();
  return {.result = stand_in >= 0 ? StandInAddress(hook, stand_in) : function};
}

// The preload's export would make a probe succeed for a function that the real library lacks.
DlsymRoute InPlaceOfExport(Hook hook, void* function) {
  if (function != nullptr) return Found(hook, function);
  // This lookup fails too, and leaves the message for dlerror.
  return {.result = SystemDlsym()(RTLD_NEXT, NameOf(hook))};
}

[[gnu::noinline]] DlsymRoute RouteCandidate(void* handle, const char* name, uintptr_t caller) {
  int number = 0;
  while (number < kHookCount && std::strcmp(NameOf(static_cast<Hook>(number)), name) != 0) ++number;
  if (number == kHookCount) {
    void* table = StartsWith(name, "nccl") ? AnswerPluginLookup(handle, name) : nullptr;
    return table != nullptr ? DlsymRoute{.result = table} : DlsymRoute{NextDlsym()};
  }
  const auto hook = static_cast<Hook>(number);
  const KeepHostState keep;

  if (handle == RTLD_NEXT) {
    // Only a module that comes before the preload finds it this way.
    LoadedModule module;
    if (!FindModule(caller, &module) || module.position > OwnModule().position ||
        FindSymbol(RTLD_NEXT, name) != nullptr) {
      return {NextDlsym()};
    }
    return InPlaceOfExport(hook, nullptr);
  }
  void* function = NextDlsym()(handle, name);
  if (function == nullptr) return {};
  if (!IsOwnAddress(function))
    return handle == RTLD_DEFAULT ? DlsymRoute{NextDlsym()} : Found(hook, function);
  // A handle that leads to the preload is the program's, which stands for the global scope.
  return InPlaceOfExport(
      hook, handle == RTLD_DEFAULT ? VisibleToCaller(hook, caller) : FindSymbol(RTLD_NEXT, name));
}

}  // namespace

// A sanitizer's runtime comes through here before it is ready, so this calls nothing that it wraps.
extern "C" [[gnu::no_sanitize("address", "thread", "undefined"), gnu::used]] DlsymRoute
ncclspy_route_dlsym(void* handle, const char* name, uintptr_t caller) {
  const bool may_be_hooked =
      name != nullptr && ((name[0] == 'n' && name[1] == 'c') ||
                          (name[0] == 'c' && name[1] == 'u') || (name[0] == '_' && name[1] == 'Z'));
  return may_be_hooked ? RouteCandidate(handle, name, caller) : DlsymRoute{NextDlsym()};
}

}  // namespace ncclspy::preload
