#include "collector/base/parallel.h"

#include <sched.h>

#include <algorithm>
#include <atomic>
#include <exception>
#include <system_error>
#include <thread>
#include <vector>

namespace ncclspy {
namespace {

thread_local bool in_parallel_loop = false;

size_t UsableCores() {
  constexpr int kMost = 8;  // The node's other cores belong to the job.
  cpu_set_t cores;
  return sched_getaffinity(0, sizeof cores, &cores) == 0 ? std::min(CPU_COUNT(&cores), kMost) : 1;
}

}  // namespace

void ParallelFor(size_t count, absl::FunctionRef<void(size_t)> work) {
  const size_t cores = in_parallel_loop || count < 2 ? 1 : std::min(count, UsableCores());
  if (cores == 1) {
    for (size_t i = 0; i < count; ++i) work(i);
    return;
  }
  std::atomic<size_t> next = 0;
  std::atomic<bool> failed = false;
  std::exception_ptr failure;
  const auto take_turns = [&] {
    in_parallel_loop = true;
    try {
      for (size_t i = next++; i < count && !failed; i = next++) work(i);
    } catch (...) {
      if (!failed.exchange(true)) failure = std::current_exception();
    }
    in_parallel_loop = false;
  };
  std::vector<std::thread> helpers;
  while (helpers.size() + 1 < cores) {
    try {
      helpers.emplace_back(take_turns);
    } catch (const std::system_error&) {
      break;  // The job may have used up the limit on threads.
    }
  }
  take_turns();
  for (std::thread& helper : helpers) helper.join();
  if (failure) std::rethrow_exception(failure);
}

}  // namespace ncclspy
