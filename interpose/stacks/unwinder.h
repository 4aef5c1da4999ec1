#pragma once

#include <cstdint>

namespace ncclspy::preload {

// A frame's registers at the moment of the call that it is making.
struct FrameState {
  uintptr_t return_address;
  uintptr_t stack_pointer;
  uintptr_t frame_pointer;
};

// The caller of the function that this is written in. Keep the result in a local and pass it on by
// reference, which also stops the compiler from replacing that function's frame by a tail call.
#define NCCLSPY_CALLER()                                           \
  ::ncclspy::preload::FrameState {                                 \
    reinterpret_cast<uintptr_t>(__builtin_return_address(0)),      \
        reinterpret_cast<uintptr_t>(__builtin_dwarf_cfa()),        \
        *static_cast<const uintptr_t*>(__builtin_frame_address(0)) \
  }

inline constexpr uint32_t kMostNativeFrames = 96;

struct NativeStack {
  // Innermost first. One frame beyond the limit shows that the stack was cut.
  FrameState frames[kMostNativeFrames + 1];
  uint32_t size;

  bool truncated() const { return size > kMostNativeFrames; }
  uint32_t kept() const { return truncated() ? kMostNativeFrames : size; }
};

// Walks the current thread's stack from `caller` outwards, and gives at least that frame. It ends
// at a signal's frame, at code without unwind information, and wherever the stack makes no sense.
void Unwind(const FrameState& caller, NativeStack* stack);

inline constexpr uintptr_t kStackWord = sizeof(uintptr_t);
// Callee-saved registers lie within this many bytes of the top of a frame or of its frame pointer.
inline constexpr uintptr_t kSaveArea = 8 * kStackWord;

// Other functions' frames hold a sanitizer's red zones, and words that nobody initialised.
[[gnu::no_sanitize("address", "thread")]] inline uintptr_t StackWord(uintptr_t address) {
  return *reinterpret_cast<const uintptr_t*>(address);
}

// Without the signature that aarch64's pointer authentication keeps in the top bits.
inline uintptr_t PlainAddress(uintptr_t address) {
#if defined(__aarch64__)
  return address & ((uintptr_t{1} << 48) - 1);
#else
  return address;
#endif
}

}  // namespace ncclspy::preload
