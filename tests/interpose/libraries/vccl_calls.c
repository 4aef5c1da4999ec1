// With other_nccl.c, a fork of NCCL. It succeeds only if every argument is its own position.
#include <stdint.h>

int ncclAlltoAllv(uintptr_t in, uintptr_t in_counts, uintptr_t in_offsets, uintptr_t out,
                  uintptr_t out_counts, uintptr_t out_offsets, uintptr_t relay, int dtype,
                  uintptr_t comm, uintptr_t stream) {
  return in != 1 || in_counts != 2 || in_offsets != 3 || out != 4 || out_counts != 5 ||
         out_offsets != 6 || relay != (uintptr_t)7 << 32 || dtype != 8 || comm != 9 || stream != 10;
}
