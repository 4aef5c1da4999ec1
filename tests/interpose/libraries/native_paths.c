// Native code between Python and NCCL. Twins have frames of equal size.
#include <stddef.h>

typedef int (*AllReduce)(void* in, void* out, size_t count, int dtype, int reduction, void* comm,
                         void* stream);

// The number keeps twins from being merged, and the volatile result rules out a tail call.
#define DEFINE(name, number, call)                                                     \
  __attribute__((noinline)) int name(AllReduce all_reduce, void* buffer, void* comm) { \
    volatile int result = (call);                                                      \
    return result + (number);                                                          \
  }

DEFINE(Caller, 1, all_reduce(buffer, buffer, 1, 7, 0, comm, NULL))
DEFINE(TwinCaller, 2, all_reduce(buffer, buffer, 1, 7, 0, comm, NULL))
DEFINE(Middle, 3, Caller(all_reduce, buffer, comm))
DEFINE(TwinMiddle, 4, Caller(all_reduce, buffer, comm))
