// Neither common unwinder will do. Above a coroutine's first frame lies junk, or what another
// greenlet has since put there, and libgcc's own walk follows that and crashes. libunwind checks
// addresses through a pipe, and goes on using its numbers after the job has given them to its
// files.
#include "interpose/stacks/unwinder.h"

#include "interpose/base/loader.h"
#include "interpose/base/memory.h"
#include "interpose/stacks/frame_rule.h"

namespace ncclspy::preload {
namespace {

constexpr uintptr_t kSmallestPage = 4096;
constexpr uintptr_t kLargestFrame = 1 << 20;

// Moves outwards from a frame. It reads only within the unbroken memory above the first one.
class StackWalk {
 public:
  explicit StackWalk(const FrameState& first)
      : frame_(first), readable_end_(((first.stack_pointer - 1) | (kSmallestPage - 1)) + 1) {}

  const FrameState& frame() const { return frame_; }

  // False if there is no caller to be found.
  bool Step() {
    using Base = FrameRule::Base;
    const FrameRule rule = RuleAt(frame_.return_address);
    if (rule.base == Base::kNone) return false;
    if (rule.base == Base::kComputed) return StepOverRealigned();
    const uintptr_t top =
        (rule.base == Base::kStackPointer ? frame_.stack_pointer : frame_.frame_pointer) +
        rule.top_offset;
    FrameState caller = {.stack_pointer = top, .frame_pointer = frame_.frame_pointer};
    return Read(top + rule.return_address_offset, &caller.return_address) &&
           (rule.frame_pointer_offset == 0 ||
            Read(top + rule.frame_pointer_offset, &caller.frame_pointer)) &&
           MoveTo(caller);
  }

 private:
  bool Read(uintptr_t address, uintptr_t* word) {
    if (address - frame_.stack_pointer > kLargestFrame || address % kStackWord != 0) return false;
    for (; readable_end_ <= address; readable_end_ += kSmallestPage) {
      if (!IsReadable(reinterpret_cast<const void*>(readable_end_))) return false;
    }
    *word = StackWord(address);
    return true;
  }

  // Only over a frame that is readable to its top, since the cache searches it.
  bool MoveTo(const FrameState& caller) {
    uintptr_t last_word = 0;
    if (caller.return_address == 0 || !Read(caller.stack_pointer - kStackWord, &last_word)) {
      return false;
    }
    frame_ = caller;
    frame_.return_address = PlainAddress(caller.return_address);
    return true;
  }

  // On x86-64 such a frame keeps a copy of its return address beside its caller's frame pointer,
  // and saves its top among the registers below. The original lies just under that top.
  bool StepOverRealigned() {
    const uintptr_t base = frame_.frame_pointer;
    FrameState caller = {};
    if (!Read(base, &caller.frame_pointer) || !Read(base + kStackWord, &caller.return_address)) {
      return false;
    }
    for (uintptr_t below = kStackWord; below <= kSaveArea; below += kStackWord) {
      uintptr_t original = 0;
      if (Read(base - below, &caller.stack_pointer) &&
          caller.stack_pointer - (base + 3 * kStackWord) < kSmallestPage &&
          Read(caller.stack_pointer - kStackWord, &original) && original == caller.return_address) {
        return MoveTo(caller);
      }
    }
    return false;
  }

  FrameState frame_;
  uintptr_t readable_end_;
};

}  // namespace

void Unwind(const FrameState& caller, NativeStack* stack) {
  StackWalk walk({PlainAddress(caller.return_address), caller.stack_pointer, caller.frame_pointer});
  stack->size = 0;
  do {
    stack->frames[stack->size++] = walk.frame();
  } while (!stack->truncated() && walk.Step());
  // An address in no module names nothing. It may be junk from beyond the stack's end, which the
  // cache would read again after the job has unmapped it.
  LoadedModule module;
  if (stack->size > 1 && !FindModule(walk.frame().return_address - 1, &module)) --stack->size;
}

}  // namespace ncclspy::preload
