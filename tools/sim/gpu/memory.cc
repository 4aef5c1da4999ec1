#include "tools/sim/gpu/memory.h"

#include <sys/mman.h>

#include <cstring>
#include <map>
#include <mutex>
#include <string>

#include "tools/sim/gpu/device.h"
#include "tools/sim/gpu/stream.h"

namespace ncclspy::sim {
namespace {

struct MemoryMap {
  std::mutex mutex;
  std::map<uintptr_t, MemoryRange> ranges;

  const MemoryRange* Overlapping(uintptr_t start, size_t size) {
    auto range = ranges.lower_bound(start + size);
    if (range == ranges.begin()) return nullptr;
    --range;
    return start < range->first + range->second.size ? &range->second : nullptr;
  }
};

MemoryMap& Memory() {
  static auto* const memory = new MemoryMap;
  return *memory;
}

bool Remember(void* pointer, size_t size, MemoryKind kind) {
  const auto start = reinterpret_cast<uintptr_t>(pointer);
  const std::lock_guard lock(Memory().mutex);
  if (Memory().Overlapping(start, size) != nullptr) return false;
  Memory().ranges[start] = {size, kind, CurrentDevice()};
  return true;
}

// Returns the size of the range that started at `pointer`, or 0.
size_t Forget(void* pointer, bool registered) {
  const std::lock_guard lock(Memory().mutex);
  const auto range = Memory().ranges.find(reinterpret_cast<uintptr_t>(pointer));
  if (range == Memory().ranges.end()) return 0;
  if ((range->second.kind == MemoryKind::kRegistered) != registered) return 0;
  return Memory().ranges.extract(range).mapped().size;
}

}  // namespace

CUresult Allocate(void** pointer, size_t size, MemoryKind kind) {
  if (const CUresult error = CheckUnsafeCall()) return error;
  *pointer = nullptr;
  if (size == 0) return CUDA_SUCCESS;
  if (size > kDeviceMemory) return CUDA_ERROR_OUT_OF_MEMORY;
  void* memory = mmap(nullptr, size, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (memory == MAP_FAILED) return CUDA_ERROR_OUT_OF_MEMORY;
  Remember(memory, size, kind);
  *pointer = memory;
  return CUDA_SUCCESS;
}

CUresult Free(void* pointer) {
  if (pointer == nullptr) return CUDA_SUCCESS;
  const auto range = FindMemory(pointer);
  if (!range) return CUDA_ERROR_INVALID_VALUE;
  if (const CUresult error = SynchronizeDevice(range->device)) return error;
  const size_t size = Forget(pointer, /*registered=*/false);
  if (size == 0) return CUDA_ERROR_INVALID_VALUE;
  munmap(pointer, size);
  return CUDA_SUCCESS;
}

void ReleaseMemoryOf(int device) {
  const std::lock_guard lock(Memory().mutex);
  std::erase_if(Memory().ranges, [&](const auto& entry) {
    const auto& [start, range] = entry;
    if (range.device != device) return false;
    if (range.kind != MemoryKind::kRegistered) munmap(reinterpret_cast<void*>(start), range.size);
    return true;
  });
}

CUresult RegisterHostMemory(void* pointer, size_t size) {
  if (pointer == nullptr || size == 0) return CUDA_ERROR_INVALID_VALUE;
  if (const CUresult error = CheckUnsafeCall()) return error;
  return Remember(pointer, size, MemoryKind::kRegistered)
             ? CUDA_SUCCESS
             : CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED;
}

CUresult UnregisterHostMemory(void* pointer) {
  return Forget(pointer, /*registered=*/true) != 0 ? CUDA_SUCCESS
                                                   : CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED;
}

std::optional<MemoryRange> FindMemory(const void* pointer) {
  const std::lock_guard lock(Memory().mutex);
  const MemoryRange* range = Memory().Overlapping(reinterpret_cast<uintptr_t>(pointer), 1);
  return range == nullptr ? std::nullopt : std::optional(*range);
}

CUresult CopyAsync(void* to, const void* from, size_t size, CUstream stream) {
  if (size == 0) return CUDA_SUCCESS;
  // A pageable source is staged before the call returns, and a pageable target is filled by then.
  const CUresult result =
      FindMemory(from)
          ? Enqueue(stream, [=] { std::memmove(to, from, size); })
          : Enqueue(stream, [to, staged = std::string(static_cast<const char*>(from), size)] {
              std::memcpy(to, staged.data(), staged.size());
            });
  return result != CUDA_SUCCESS || FindMemory(to) ? result : SynchronizeStream(stream);
}

CUresult SetAsync(void* to, int value, size_t size, CUstream stream) {
  return size == 0 ? CUDA_SUCCESS : Enqueue(stream, [=] { std::memset(to, value, size); });
}

}  // namespace ncclspy::sim
