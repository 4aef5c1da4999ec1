#pragma once

#include <algorithm>
#include <atomic>
#include <future>
#include <vector>

namespace ncclspy {

// Calls `work` with each of 0 to count - 1. Unlike ParallelFor it is for work that waits on other
// programs, so the number of threads does not depend on the cores.
template <typename Work>
void WaitOnEach(size_t count, size_t most_at_once, const Work& work) {
  std::atomic<size_t> next = 0;
  const auto take_turns = [&] {
    for (size_t i = next++; i < count; i = next++) work(i);
  };
  std::vector<std::future<void>> workers;
  while (workers.size() < std::min(count, most_at_once)) {
    // Where no more threads can be started, this falls back to running in get().
    workers.push_back(std::async(std::launch::async | std::launch::deferred, take_turns));
  }
  for (std::future<void>& worker : workers) worker.get();
}

}  // namespace ncclspy
