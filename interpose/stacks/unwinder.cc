#include "interpose/stacks/unwinder.h"

#include <unwind.h>

namespace ncclspy::preload {
namespace {

// DWARF's register number.
#if defined(__x86_64__)
constexpr int kFramePointerRegister = 6;
#else
constexpr int kFramePointerRegister = 29;
#endif

constexpr int kMostOwnFrames = 32;

// Collects frames from the caller's outwards, passing over the preload's own.
class FrameCollector {
 public:
  FrameCollector(const FrameState& caller, NativeStack* stack) : caller_(caller), stack_(*stack) {
    stack_.size = 0;
    stack_.crosses_signal = false;
  }

  // Returns whether it wants more.
  bool Add(FrameState frame, bool interrupted) {
    frame.return_address = PlainAddress(frame.return_address);
    if (stack_.size == 0 && (frame.return_address != caller_.return_address ||
                             frame.stack_pointer != caller_.stack_pointer)) {
      return ++skipped_ < kMostOwnFrames;
    }
    if (frame.return_address == 0) return false;
    stack_.crosses_signal |= interrupted;
    stack_.frames[stack_.size++] = frame;
    return !stack_.truncated();
  }

 private:
  const FrameState& caller_;
  NativeStack& stack_;
  int skipped_ = 0;
};

}  // namespace

void Unwind(const FrameState& caller, NativeStack* stack) {
  FrameCollector collector(caller, stack);
  _Unwind_Backtrace(
      [](_Unwind_Context* context, void* data) {
        int interrupted = 0;
        const uintptr_t address = _Unwind_GetIPInfo(context, &interrupted);
        if (address == 0) return _URC_END_OF_STACK;
        const FrameState frame = {address, _Unwind_GetCFA(context),
                                  _Unwind_GetGR(context, kFramePointerRegister)};
        const bool more = static_cast<FrameCollector*>(data)->Add(frame, interrupted != 0);
        return more ? _URC_NO_REASON : _URC_END_OF_STACK;
      },
      &collector);
  if (stack->size == 0) collector.Add(caller, false);
}

}  // namespace ncclspy::preload
