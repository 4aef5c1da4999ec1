// The compiler's unwinder reads the code at a return address that has no unwind information, to see
// whether it is a signal's trampoline. A coroutine's outermost frame may hold junk in that place,
// and the read would kill the job. The linker sends the unwinder's lookups through here (--wrap).
#include <cstdint>

#include "interpose/base/memory.h"

// A function whose unwind information says that it has no caller.
asm(".pushsection .text\n"
    ".balign 4\n"
    ".globl ncclspy_outermost_frame\n"
    ".hidden ncclspy_outermost_frame\n"
    "ncclspy_outermost_frame:\n"
    ".cfi_startproc\n"
#if defined(__x86_64__)
    ".cfi_undefined rip\n"
#else
    ".cfi_undefined x30\n"
#endif
    "nop\n"
    ".cfi_endproc\n"
    ".popsection");

namespace ncclspy::preload {

// libgcc's dwarf_eh_bases.
struct UnwindBases {
  void* text;
  void* data;
  void* function;
};

extern "C" [[gnu::visibility("hidden")]] char ncclspy_outermost_frame[];
extern "C" const void* __real__Unwind_Find_FDE(void* address, UnwindBases* bases);

extern "C" const void* __wrap__Unwind_Find_FDE(char* address, UnwindBases* bases) {
  constexpr size_t kTrampolineSize = 16;
  const void* information = __real__Unwind_Find_FDE(address, bases);
  if (information != nullptr || IsReadable(address + 1, kTrampolineSize)) return information;
  information = __real__Unwind_Find_FDE(ncclspy_outermost_frame, bases);
  bases->function = address;
  return information;
}

}  // namespace ncclspy::preload
