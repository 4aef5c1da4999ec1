#include "interpose/base/memory.h"

#include <linux/futex.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstdint>

#include "interpose/base/host_state.h"

namespace ncclspy::preload {
namespace {

// 0 if the word holds the value, EAGAIN if it holds another, and EFAULT if it cannot be read. This
// futex call wakes and moves nobody. It needs no descriptor, and no seccomp profile forbids it.
int CompareWord(uintptr_t address, uint32_t value) {
  const KeepHostState keep;
  uint32_t unused_queue = 0;
  const long result =
      syscall(SYS_futex, address, FUTEX_CMP_REQUEUE_PRIVATE, 0L, 0L, &unused_queue, value);
  return result < 0 ? errno : 0;
}

}  // namespace

void* MapMemory(size_t bytes) {
  void* memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (memory == MAP_FAILED) return nullptr;
  madvise(memory, bytes, MADV_NOHUGEPAGE);  // Sparse tables would otherwise become resident whole.
  return memory;
}

void UnmapMemory(void* memory, size_t bytes) {
  if (memory != nullptr) munmap(memory, bytes);
}

bool IsReadable(const void* address) {
  const int outcome = CompareWord(reinterpret_cast<uintptr_t>(address) & -sizeof(uint32_t), 0);
  return outcome == 0 || outcome == EAGAIN;
}

bool HoldsPointer(void* const* address, const void* value) {
  const auto at = reinterpret_cast<uintptr_t>(address);
  const auto bits = reinterpret_cast<uintptr_t>(value);
  return CompareWord(at, bits) == 0 && CompareWord(at + sizeof(uint32_t), bits >> 32) == 0;
}

}  // namespace ncclspy::preload
