// The little of NCCL's profiler interface that the preload reads, in its versions 4 to 8. NCCL's
// packages ship no header for it; the tests on NVIDIA's libraries hold these layouts against them.
#pragma once

#include <cstddef>
#include <cstdint>

namespace ncclspy::preload {

inline constexpr int kOldestProfilerVersion = 4;
inline constexpr int kNewestProfilerVersion = 8;

// An event's type, and its bit in the mask.
enum EventType : uint64_t {
  kGroupEvent = 1 << 0,
  kCollectiveEvent = 1 << 1,
  kTransferEvent = 1 << 2,
  kProxyOpEvent = 1 << 3,
  kProxyStepEvent = 1 << 4,
  kKernelEvent = 1 << 6,
  kNetPluginEvent = 1 << 7,
  kGroupApiEvent = 1 << 8,
  kCollectiveApiEvent = 1 << 9,
  kTransferApiEvent = 1 << 10,
  kKernelLaunchEvent = 1 << 11,
  kCopyEngineEvents = 7 << 12,
  kKernelPhaseEvent = 1 << 15,
};

// Each names the wait that begins.
enum EventState : int {
  kSendWaitsForGpu = 8,
  kSendWaitsForNetwork = 9,
  kReceiveWaitsForData = 10,
  kReceiveWaitsForFlush = 11,
  kReceiveWaitsForGpu = 12,
  kProxyOpActive = 19,
  kSendWaitsForPeer = 20,
};

// The start of an event's descriptor. The fields of its type follow.
struct EventHead {
  uint64_t type;  // In version 4, only its first byte.
  void* parent;
  int rank;
};
constexpr size_t OffsetOfEventFields(int version) { return version < 8 ? 24 : 40; }

struct CollectiveFields {
  uint64_t number;
  const char* function;
  const void* buffers[2];
  size_t count;
  int root;
  const char* dtype;
  uint8_t channels_and_warps[2];
  const char* algorithm;
};

struct TransferFields {
  const char* function;
  const void* buffer;
  const char* dtype;
  size_t count;
  int peer;
};

struct ProxyOpFields {
  int pid;
  uint8_t channel;
  int peer;
  int steps;
  int chunk_size;
  int is_send;
};

struct KernelFields {
  uint8_t channel;
};

struct CollectiveApiFields {
  const char* function;
  size_t count;
  const char* dtype;
  int root;
  void* stream;
  bool is_captured;
};

struct TransferApiFields {
  const char* function;
  size_t count;
  const char* dtype;
  void* stream;
  bool is_captured;
};

// One event as it starts, whatever the version.
struct ProfilerEvent {
  uint64_t type;
  const void* fields;
  int version;

  template <typename Fields>
  const Fields& As() const {
    return *static_cast<const Fields*>(fields);
  }
};

// What `init` is told of a communicator.
struct ProfiledCommunicator {
  uint64_t hash;
  const char* name;
  int nodes;
  int size;
  int rank;
};

// The symbol ncclProfiler_vN. The parameters of `init` vary, and version 8 adds one to `stop`.
struct ProfilerFunctions {
  const char* name;
  void* init;
  int (*start)(void* context, void** handle, EventHead* event);
  void* stop;
  int (*record)(void* handle, int state, void* arguments);
  int (*finalize)(void* context);
};

}  // namespace ncclspy::preload
