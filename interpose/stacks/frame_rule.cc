// libgcc, which is linked in privately, finds and interprets the information. These two entry
// points are in no header, but have been frozen since GCC 3.
#include "interpose/stacks/frame_rule.h"

namespace ncclspy::preload {

// DWARF's register numbers, and how many libgcc tracks.
#if defined(__x86_64__)
constexpr int kFramePointerColumn = 6;
constexpr int kStackPointerColumn = 7;
constexpr int kReturnAddressColumn = 16;
constexpr int kColumns = 18;
#else
constexpr int kFramePointerColumn = 29;
constexpr int kStackPointerColumn = 31;
constexpr int kReturnAddressColumn = 30;
constexpr int kColumns = 98;
#endif

struct LibgccFrameState {
  enum How : char { kUnsaved, kSavedAtOffset };

  void* unused[2];
  long cfa_offset;
  long arguments_size;
  long offsets[kColumns];
  unsigned short cfa_column;
  unsigned short return_address_column;
  How how[kColumns];
  char
      spare[512];  // Should a libgcc track more registers, its answer is refused and harms nothing.
};

extern "C" const void* _Unwind_Find_FDE(void* address, void* (*bases)[3]);
extern "C" LibgccFrameState* __frame_state_for(void* address, LibgccFrameState* state);

FrameRule RuleAt(uintptr_t return_address) {
  using Base = FrameRule::Base;
  void* const call = reinterpret_cast<void*>(return_address - 1);
  // Without information, __frame_state_for would read the code there, to look for a signal's
  // return.
  void* bases[3];
  if (_Unwind_Find_FDE(call, &bases) == nullptr) return {Base::kNone};
  LibgccFrameState state;
  if (__frame_state_for(call, &state) == nullptr) return {Base::kComputed};

  const LibgccFrameState::How frame_pointer = state.how[kFramePointerColumn];
  if (state.return_address_column != kReturnAddressColumn ||
      state.how[kReturnAddressColumn] != LibgccFrameState::kSavedAtOffset ||
      (state.cfa_column != kStackPointerColumn && state.cfa_column != kFramePointerColumn) ||
      frame_pointer > LibgccFrameState::kSavedAtOffset) {
    return {Base::kNone};
  }
  return {
      state.cfa_column == kStackPointerColumn ? Base::kStackPointer : Base::kFramePointer,
      state.cfa_offset, state.offsets[kReturnAddressColumn],
      frame_pointer == LibgccFrameState::kSavedAtOffset ? state.offsets[kFramePointerColumn] : 0};
}

}  // namespace ncclspy::preload
