// The layouts that NCCL shares with a profiler plugin, from version 4 of that interface on.
#pragma once

#include <cstddef>
#include <cstdint>

namespace ncclspy::sim::abi {

// An event's type is its bit in the mask.
enum EventType : int {
  kGroup = 1 << 0,
  kColl = 1 << 1,
  kP2p = 1 << 2,
  kProxyOp = 1 << 3,
  kProxyStep = 1 << 4,
  kKernelChannel = 1 << 6,
  kNetPlugin = 1 << 7,
  kGroupApi = 1 << 8,
  kCollApi = 1 << 9,
  kP2pApi = 1 << 10,
  kKernelLaunch = 1 << 11,
  kCopyEngine = 7 << 12,
};

// The bits of a mask that turn an event on: its own and its descendants'.
constexpr int BitsEnabling(EventType type) {
  constexpr int kBelowTask = kProxyOp | kProxyStep | kKernelChannel | kNetPlugin;
  switch (type) {
    case kProxyStep:
      return type | kNetPlugin;
    case kProxyOp:
      return type | kProxyStep | kNetPlugin;
    case kColl:
    case kP2p:
      return type | kBelowTask;
    case kGroup:
      return type | kColl | kP2p | kBelowTask;
    case kCollApi:
      return type | kColl | kBelowTask | kCopyEngine;
    case kP2pApi:
      return type | kP2p | kBelowTask;
    case kGroupApi:
      return type | kCollApi | kP2pApi | kKernelLaunch | kGroup | kColl | kP2p | kBelowTask |
             kCopyEngine;
    default:
      return type;
  }
}

enum EventState : int {
  kSendOffered = 8,
  kSendAccepted = 9,
  kReceivePosted = 10,
  kReceiveArrived = 11,
  kReceiveDelivered = 12,
  kOpActive = 19,
  kSendReady = 20,
  kKernelEnded = 22,
  kGroupOpened = 23,
  kGroupClosing = 24,
};

struct CollFields {
  uint64_t sequence;
  const char* function;
  const void* input;
  void* output;
  size_t count;
  int root;
  const char* datatype;
  uint8_t channels;
  uint8_t warps;
  const char* algorithm;
  const char* protocol;
  void* group;  // From version 5. Before, it is the parent.
};

struct P2pFields {
  const char* function;
  void* buffer;
  const char* datatype;
  size_t count;
  int peer;
  uint8_t channels;
  void* group;
};

struct GroupApiFields {
  bool captured;
  int depth;
};

struct CollApiFields {
  const char* function;
  size_t count;
  const char* datatype;
  int root;
  void* stream;
  bool captured;
};

struct P2pApiFields {
  const char* function;
  size_t count;
  const char* datatype;
  void* stream;
  bool captured;
};

struct ProxyOpFields {
  int pid;
  uint8_t channel;
  int peer;
  int steps;
  int chunk_bytes;
  int is_send;
};

struct KernelChannelFields {
  uint8_t channel;
  uint64_t time;
};

struct Descriptor {
  uint64_t type;  // In version 4, only its first byte.
  void* parent;
  int rank;
  union {
    uint64_t words[16];  // First, so that {} clears the fields of later versions too.
    CollFields coll;
    P2pFields p2p;
    GroupApiFields group_api;
    CollApiFields coll_api;
    P2pApiFields p2p_api;
    ProxyOpFields proxy_op;
    int step;
    KernelChannelFields kernel_channel;
  };
};

using Logger = void (*)(int level, unsigned long flags, const char* file, int line,
                        const char* format, ...);
using InitV4 = int (*)(void** context, int* mask, const char* name, uint64_t hash, int hosts,
                       int ranks, int rank, Logger);
using InitV5 = int (*)(void** context, uint64_t hash, int* mask, const char* name, int hosts,
                       int ranks, int rank, Logger);

struct Table {
  const char* name;
  union {
    InitV4 init_v4;
    InitV5 init_v5;
  };
  int (*start)(void* context, void** handle, Descriptor*);
  int (*stop)(void* handle);
  int (*record)(void* handle, int state, uint64_t* argument);
  int (*finalize)(void* context);
};

}  // namespace ncclspy::sim::abi
