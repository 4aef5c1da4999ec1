// Device memory is host memory. What is kept is which ranges the GPU may touch.
#pragma once

#include <cuda.h>

#include <cstddef>
#include <optional>

namespace ncclspy::sim {

enum class MemoryKind { kDevice, kPinned, kRegistered };

struct MemoryRange {
  size_t size;
  MemoryKind kind;
  int device;
};

CUresult Allocate(void** pointer, size_t size, MemoryKind kind);
// Waits for the device first, as CUDA does.
CUresult Free(void* pointer);
// Frees what was allocated, and unregisters what was registered, in the context of that device.
void ReleaseMemoryOf(int device);
CUresult RegisterHostMemory(void* pointer, size_t size);
CUresult UnregisterHostMemory(void* pointer);
// Empty for ordinary, pageable memory.
std::optional<MemoryRange> FindMemory(const void* pointer);

CUresult CopyAsync(void* to, const void* from, size_t size, CUstream stream);
CUresult SetAsync(void* to, int value, size_t size, CUstream stream);

}  // namespace ncclspy::sim
