// With other_nccl.c, an RCCL. Each call succeeds only if every argument is its own position.
#include <stdint.h>

int ncclBcast(void* buffer, uintptr_t count, int dtype, int root, void* comm, void* stream);

int ncclAllReduceWithBias(uintptr_t in, uintptr_t out, uintptr_t count, int dtype, int reduction,
                          void* comm, uintptr_t stream, uintptr_t bias) {
  return in != 1 || out != 2 || count != 3 || dtype != 4 || reduction != 5 || stream != 7 ||
         bias != 8 || ncclBcast(0, 1, 0, 0, comm, 0);
}

int ncclAlltoAllv(uintptr_t in, uintptr_t in_counts, uintptr_t in_offsets, uintptr_t out,
                  uintptr_t out_counts, uintptr_t out_offsets, int dtype, void* comm,
                  uintptr_t stream) {
  return in != 1 || in_counts != 2 || in_offsets != 3 || out != 4 || out_counts != 5 ||
         out_offsets != 6 || dtype != 7 || stream != 9 || ncclBcast(0, 1, 0, 0, comm, 0);
}

int ncclAllToAllv(uintptr_t in, uintptr_t in_counts, uintptr_t in_offsets, uintptr_t out,
                  uintptr_t out_counts, uintptr_t out_offsets, int dtype, void* comm,
                  uintptr_t stream) {
  return ncclAlltoAllv(in, in_counts, in_offsets, out, out_counts, out_offsets, dtype, comm,
                       stream);
}
