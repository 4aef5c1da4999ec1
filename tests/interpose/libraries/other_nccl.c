// An old NCCL that does nothing, and refuses any communicator but its own.
#include <errno.h>
#include <stddef.h>

enum { kInvalidArgument = 4, kInProgress = 7 };

static int communicator;
static void (*during_call)(void);
static int errno_on_entry;
static int count_queries;

void OtherNcclRunDuringCalls(void (*function)(void)) { during_call = function; }
int OtherNcclErrnoOnEntry(void) { return errno_on_entry; }
int OtherNcclCountQueries(void) { return count_queries; }

int ncclGetVersion(int* version) {
  *version = 21801;
  return 0;
}

int ncclCommInitAll(void** out, int size, const int* devices) {
  (void)devices;
  *out = &communicator;
  return size == 1 ? 0 : kInvalidArgument;
}

int ncclBroadcast(const void* in, void* out, size_t count, int dtype, int root, void* comm,
                  void* stream) {
  (void)in, (void)out, (void)count, (void)dtype, (void)root, (void)stream;
  errno_on_entry = errno;
  if (during_call != NULL) during_call();
  return comm == &communicator ? 0 : kInvalidArgument;
}

int ncclBcast(void* buffer, size_t count, int dtype, int root, void* comm, void* stream) {
  return ncclBroadcast(buffer, buffer, count, dtype, root, comm, stream);
}

// A creation that goes on after the call, as a non-blocking one does.
int ncclCommSplit(void* parent, int color, int key, void** out, void* config) {
  static int child;
  (void)parent, (void)color, (void)key, (void)config;
  *out = &child;
  return kInProgress;
}

int ncclCommGetAsyncError(void* comm, int* status) {
  (void)comm;
  *status = 0;
  return 0;
}

int ncclCommCount(void* comm, int* size) {
  (void)comm;
  *size = 1;
  ++count_queries;
  return 0;
}

int ncclGroupStart(void) { return 0; }
int ncclGroupEnd(void) { return 0; }
