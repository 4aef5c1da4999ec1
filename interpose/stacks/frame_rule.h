// What a function's unwind information says about the frame that it has during one of its calls.
#pragma once

#include <cstdint>

namespace ncclspy::preload {

struct FrameRule {
  // The frame's top, which is its caller's stack pointer, lies `top_offset` above this.
  enum class Base {
    kNone,  // It is the outermost frame, has no information, or is of a kind that is not followed.
    kStackPointer,
    kFramePointer,
    kComputed,  // By a DWARF expression: it realigned the stack, or is a signal's.
  };

  Base base;
  intptr_t top_offset;
  // Where it keeps its caller's registers, from its top. 0 if it left the frame pointer as it was.
  intptr_t return_address_offset;
  intptr_t frame_pointer_offset;
};

// Safe for any value: it reads neither the stack nor the code.
FrameRule RuleAt(uintptr_t return_address);

}  // namespace ncclspy::preload
