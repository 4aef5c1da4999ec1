// An NCCL whose calls return at once, so that a few processes can stand for a job of any size.
#include <stdlib.h>

typedef struct {
  char bytes[128];
} UniqueId;

int ncclCommInitRank(void** out, int size, UniqueId id, int rank) {
  (void)size, (void)id, (void)rank;
  *out = malloc(1);
  return 0;
}

int ncclGetVersion(int* version) {
  *version = 22809;
  return 0;
}

int ncclAllReduce(void) { return 0; }
int ncclSend(void) { return 0; }
int ncclRecv(void) { return 0; }
int ncclGroupStart(void) { return 0; }
int ncclGroupEnd(void) { return 0; }
