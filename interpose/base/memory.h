// The preload keeps out of its host's heap: its tables are mapped, and cost only what they touch.
#pragma once

#include <cstddef>

namespace ncclspy::preload {

// Zeroed private memory, or null.
void* MapMemory(size_t bytes);
void UnmapMemory(void* memory, size_t bytes);

// No constructor runs, so all zeroes must be a valid T.
template <typename T>
T* MapArray(size_t count) {
  return static_cast<T*>(MapMemory(count * sizeof(T)));
}

template <typename T>
void UnmapArray(T* array, size_t count) {
  UnmapMemory(array, count * sizeof(T));
}

// For addresses that may not be mapped. The kernel does the reading.
bool IsReadable(const void* address);
bool HoldsPointer(void* const* address, const void* value);

}  // namespace ncclspy::preload
