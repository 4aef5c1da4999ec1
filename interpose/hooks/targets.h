// Finds the function that a call would have reached without the preload. Nothing here takes a lock
// of its own, so it is safe after a fork and inside a library's constructor.
#pragma once

#include <cstdint>

#include "interpose/base/atomic.h"
#include "interpose/hooks/table.h"
#include "interpose/record/nccl_abi.h"

namespace ncclspy::preload {

struct Target {
  void* function;          // Null when there is none.
  const Library* library;  // Null when the call is not to be observed.
};

// The first module that called a hook, which is nearly always the only one. Written once, but for
// `end` when the module is unloaded.
struct alignas(32) UsualCaller {
  uintptr_t begin;
  uintptr_t end;  // Vouches for the rest.
  Target target;
};
inline constinit UsualCaller usual_callers[kHookCount] = {};

[[gnu::noinline]] Target SearchCallers(Hook hook, uintptr_t return_address);

// Empty for any other caller.
inline Target UsualTarget(Hook hook, uintptr_t return_address) {
  const UsualCaller& usual = usual_callers[static_cast<int>(hook)];
  if (return_address >= Load(usual.end)) [[unlikely]] {
    return {};
  }
  if (return_address < usual.begin) [[unlikely]] {
    return {};
  }
  return {usual.target.function, usual.target.library};
}

// For a call that the loader bound to one of the preload's exports.
inline Target TargetForCaller(Hook hook, uintptr_t return_address) {
  const Target target = UsualTarget(hook, return_address);
  if (target.function != nullptr) [[likely]] {
    return target;
  }
  return SearchCallers(hook, return_address);
}

// Callers are known by their addresses, which the next module to be loaded will take. That one may
// be linked to another copy of NCCL.
void ForgetUnloadedCallers();

// What dlsym(RTLD_DEFAULT) would have given this caller, or null.
void* VisibleToCaller(Hook hook, uintptr_t return_address);

// dlsym hands out one of these stand-ins per hook for each distinct function behind it.
inline constexpr int kStandIns = 3;

// Which stand-in leads to the function, or -1 if they are all taken.
int AssignStandIn(Hook hook, void* function);
Target TargetOfStandIn(Hook hook, int stand_in);

}  // namespace ncclspy::preload
