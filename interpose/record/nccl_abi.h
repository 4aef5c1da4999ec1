// The little of NCCL's binary interface that the preload relies on. It is spelled out here so that
// one build serves every version; a test compares it with NVIDIA's headers.
#pragma once

#include <cstddef>
#include <cstdint>

namespace ncclspy::preload {

using CommHandle = void*;
using StreamHandle = void*;

inline constexpr int kSuccess = 0;
inline constexpr int kInvalidUsage = 5;
inline constexpr int kRemoteError = 6;
inline constexpr int kInProgress = 7;
inline constexpr int kNoColor = -1;
inline constexpr int kShrinkAbort = 1;

constexpr bool Succeeded(int result) { return result == kSuccess || result == kInProgress; }

struct UniqueId {
  char bytes[128];
};

// The start of ncclConfig_t. Older versions end sooner, which `size` tells.
struct CommConfig {
  size_t size;
  uint32_t magic;
  uint32_t version;
  int blocking;
  int unused[3];
  const char* net_name;
  int unused2[2];
  const char* name;
};
inline constexpr uint32_t kConfigMagic = 0xcafebeef;

struct WaitSignalDescriptor {
  int operations;
  int peer;
};

// One loaded copy of NCCL, of a CUDA library or of PyTorch. It is never unloaded.
struct Library {
  void* handle;    // From dlopen.
  uint32_t index;  // Below kMostLibraries.
  bool is_rccl;    // Its streams and devices are not CUDA's.
  uintptr_t begin;
  uintptr_t end;
  // Null where it has none.
  int (*get_version)(int* version);
  const char* (*get_last_error)(CommHandle comm);
  int (*comm_count)(CommHandle comm, int* size);
  int (*comm_user_rank)(CommHandle comm, int* rank);
  int (*comm_device)(CommHandle comm, int* device);
};
inline constexpr uint32_t kMostLibraries = 16;

}  // namespace ncclspy::preload
