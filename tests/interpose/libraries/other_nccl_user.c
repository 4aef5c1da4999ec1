// Like a Python extension: loaded privately, with a dependency that only it can see.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stddef.h>

int ncclCommInitAll(void** out, int size, const int* devices);
int ncclBcast(void* buffer, size_t count, int dtype, int root, void* comm, void* stream);

// The results are volatile so that these are no tail calls, which would change the caller.
void* LookUpDefault(const char* name) {
  void* volatile result = dlsym(RTLD_DEFAULT, name);
  return result;
}

void* LookUpNext(const char* name) {
  void* volatile result = dlsym(RTLD_NEXT, name);
  return result;
}

int BroadcastOn(void* comm) {
  volatile int result = ncclBcast(NULL, 1, 0, 0, comm, NULL);
  return result;
}

int BroadcastOnce(size_t count) {
  void* comm = NULL;
  ncclCommInitAll(&comm, 1, NULL);
  volatile int result = ncclBcast(NULL, count, 0, 0, comm, NULL);
  return result;
}
