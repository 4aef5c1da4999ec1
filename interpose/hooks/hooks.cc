// Expands the table into the exported functions and the stand-ins that dlsym hands out.
#include "interpose/hooks/hooks.h"

#include <cerrno>
#include <csignal>

#include "interpose/base/host_state.h"
#include "interpose/base/loader.h"
#include "interpose/base/memory.h"
#include "interpose/hooks/targets.h"
#include "interpose/record/creation.h"
#include "interpose/record/observers.h"
#include "interpose/record/polls.h"
#include "interpose/record/timing.h"

namespace ncclspy::preload {
namespace {

using segment::Op;
using segment::Origin;

constexpr int kNone = DataCall::kNone;
constexpr int kExport = -1;  // In place of a stand-in's number.
constexpr int kCudaNotSupported = 801;

// The observed call that this thread is inside. A call within it is only passed on: NCCL calls its
// own API, which must count once, and a signal handler may have interrupted a lock's holder.
struct ActiveCall {
  const Library* library;
  uintptr_t stack_pointer;
  const uintptr_t* copy_in_frame;  // Of `stack_pointer`, in the hook's frame.
};
[[gnu::tls_model("initial-exec")]] constinit thread_local ActiveCall active_call = {};

bool IsOnSignalStack() {
  const KeepHostState keep;
  stack_t stack;
  return sigaltstack(nullptr, &stack) == 0 && (stack.ss_flags & SS_ONSTACK) != 0;
}

// A walk that ends sooner, as at a signal handler, proves nothing. Not inlined, since a signal
// stack may have no room for it.
[[gnu::noinline]] bool StackPassesOverActiveCall(const FrameState& caller) {
  NativeStack stack;
  Unwind(caller, &stack);
  for (uint32_t i = 0; i < stack.size; ++i) {
    if (IsOwnAddress(stack.frames[i].return_address)) return false;
    if (stack.frames[i].stack_pointer >= active_call.stack_pointer) return true;
  }
  return false;
}

// No destructor runs when an exception or a longjmp leaves a hook, so `active_call` may be stale.
bool IsInsideActiveCall(const FrameState& caller) {
  const Library& active = *active_call.library;
  if (caller.stack_pointer < active_call.stack_pointer && caller.return_address >= active.begin &&
      caller.return_address < active.end) {
    return true;
  }
  return HoldsPointer(reinterpret_cast<void* const*>(active_call.copy_in_frame),
                      reinterpret_cast<void*>(active_call.stack_pointer)) &&
         (IsOnSignalStack() || !StackPassesOverActiveCall(caller));
}

[[gnu::noinline]] Target TargetWithinCall(Hook hook, int stand_in, Target target,
                                          const FrameState& caller) {
  const Library& active = *active_call.library;
  if (IsOwnAddress(caller.return_address)) {
    // The library made a tail call, which hides it as the caller.
    return {stand_in == kExport ? TargetForCaller(hook, active.begin).function : target.function,
            nullptr};
  }
  if (target.library == nullptr) return target;
  if (IsInsideActiveCall(caller)) return {target.function, nullptr};
  active_call = {};
  ThreadState* thread = ThreadState::Current();
  if (thread != nullptr && thread->pinned->state == segment::CallState::kInCall) {
    DiscardPending(*thread, thread->call_begin);
  }
  return target;
}

// Whether the observer has no interest in this thread, so that an export may jump on at once.
template <typename Observer>
[[gnu::always_inline]] inline bool IsIgnored() {
  if constexpr (requires { Observer::Ignores(); }) return Observer::Ignores();
  return false;
}

template <typename Observer, typename Forward>
[[gnu::always_inline]] inline int Observe(Target target, const FrameState& caller,
                                          Observer observer, Forward forward) {
  const Invocation invocation = {caller, *target.library};
  if constexpr (requires { Observer::kOnlyNotesResult; }) {
    const int result = forward(target.function);
    observer.After(invocation, result);
    return result;
  }
  int& error = errno;
  if constexpr (!requires { Observer::kAllowsCallsWithin; })
    active_call = {target.library, caller.stack_pointer, &caller.stack_pointer};
  const int error_before = error;
  observer.Before(invocation);
  error = error_before;
  const int result = forward(target.function);
  const int error_after = error;
  observer.After(invocation, result);
  error = error_after;
  active_call.library = nullptr;
  return result;
}

template <typename Observer, typename Forward>
[[gnu::always_inline]] inline int Intercept(Hook hook, int stand_in, const FrameState& caller,
                                            Observer observer, Forward forward) {
  Target target = stand_in == kExport ? TargetForCaller(hook, caller.return_address)
                                      : TargetOfStandIn(hook, stand_in);
  if (active_call.library != nullptr) [[unlikely]] {
    target = TargetWithinCall(hook, stand_in, target, caller);
  }
  if (target.library == nullptr) [[unlikely]] {
    if (target.function != nullptr) return forward(target.function);
    return IsNcclHook(hook) ? kInvalidUsage : kCudaNotSupported;
  }
  return Observe(target, caller, observer, forward);
}

#define NCCLSPY_AFTER_COMMA(...) __VA_OPT__(, ) __VA_ARGS__

#define NCCLSPY_FORWARD(parameters, arguments) \
  [&](void* function) { return reinterpret_cast<int(*) parameters>(function) arguments; }

#define NCCLSPY_DEFINE_STAND_INS(name, parameters, arguments, observer)                 \
  [[gnu::noinline]] int Intercept_##name(const FrameState& caller,                      \
                                         int stand_in NCCLSPY_AFTER_COMMA parameters) { \
    return Intercept(Hook::name, stand_in, caller, observer,                            \
                     NCCLSPY_FORWARD(parameters, arguments));                           \
  }                                                                                     \
  template <int kStandIn>                                                               \
  int StandIn_##name parameters {                                                       \
    const FrameState caller = NCCLSPY_CALLER();                                         \
    return Intercept_##name(caller, kStandIn NCCLSPY_AFTER_COMMA arguments);            \
  }
NCCLSPY_HOOKS(NCCLSPY_DEFINE_STAND_INS)

}  // namespace

// An export holds only the usual case, so that it saves few registers and spans few cache lines.
#define NCCLSPY_DEFINE_EXPORT(name, parameters, arguments, observer)                       \
  extern "C" [[gnu::visibility("default")]] int name parameters {                          \
    const Target usual =                                                                   \
        UsualTarget(Hook::name, reinterpret_cast<uintptr_t>(__builtin_return_address(0))); \
    if (IsIgnored<decltype(observer)>() && usual.function != nullptr) {                    \
      return reinterpret_cast<int(*) parameters>(usual.function) arguments;                \
    }                                                                                      \
    if (usual.library != nullptr && active_call.library == nullptr) [[likely]] {           \
      const FrameState caller = NCCLSPY_CALLER();                                          \
      return Observe(usual, caller, observer, NCCLSPY_FORWARD(parameters, arguments));     \
    }                                                                                      \
    const FrameState caller = NCCLSPY_CALLER();                                            \
    return Intercept_##name(caller, kExport NCCLSPY_AFTER_COMMA arguments);                \
  }
NCCLSPY_HOOKS(NCCLSPY_DEFINE_EXPORT)

void* StandInAddress(Hook hook, int stand_in) {
  static_assert(kStandIns == 3);
  switch (hook) {
#define NCCLSPY_CASE(name, ...)                                        \
  case Hook::name:                                                     \
    return reinterpret_cast<void*>(stand_in == 0   ? StandIn_##name<0> \
                                   : stand_in == 1 ? StandIn_##name<1> \
                                                   : StandIn_##name<2>);
    NCCLSPY_HOOKS(NCCLSPY_CASE)
    default:
      break;
  }
  return nullptr;
}

}  // namespace ncclspy::preload
