// An NCCL whose calls return at once, until the one in which the process is to stay.
#include <stdlib.h>
#include <unistd.h>

typedef struct {
  char bytes[128];
} UniqueId;

static int stays;

void StayInNextCall(void) { stays = 1; }

static int Call(void) {
  if (stays) _exit(0);
  return 0;
}

int ncclCommInitRank(void** out, int size, UniqueId id, int rank) {
  (void)size, (void)id, (void)rank;
  *out = malloc(1);
  return 0;
}

int ncclAllReduce(void) { return Call(); }
int ncclBroadcast(void) { return Call(); }
int ncclAllGather(void) { return Call(); }
int ncclReduceScatter(void) { return Call(); }
int ncclAlltoAll(void) { return Call(); }
int ncclSend(void) { return Call(); }
int ncclRecv(void) { return Call(); }
int ncclGroupStart(void) { return 0; }
int ncclGroupEnd(void) { return Call(); }
