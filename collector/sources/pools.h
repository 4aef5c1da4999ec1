#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <tuple>
#include <unordered_map>
#include <vector>

#include "absl/hash/hash.h"
#include "collector/model/process.h"
#include "collector/sources/snapshot/detail_frames.h"

namespace ncclspy {

// A 64-bit hash of contents. It may differ from run to run.
template <typename... Parts>
uint64_t ContentHash(const Parts&... parts) {
  return absl::Hash<std::tuple<const Parts&...>>()(std::tie(parts...));
}

// Keeps one copy of equal values, found by a fingerprint without building them. Thread-safe.
template <typename Value>
class Pool {
 public:
  template <typename Make>
  std::shared_ptr<const Value> Get(uint64_t fingerprint, const Make& make) {
    std::unique_lock lock(mutex_);
    if (const auto found = values_.find(fingerprint); found != values_.end()) return found->second;
    lock.unlock();
    auto value = std::make_shared<const Value>(make());
    lock.lock();
    return values_.try_emplace(fingerprint, std::move(value)).first->second;
  }

 private:
  std::mutex mutex_;
  std::unordered_map<uint64_t, std::shared_ptr<const Value>> values_;
};

// What the records of a snapshot refer to by number.
struct SharedTables {
  std::vector<StackRef> stacks;
  std::vector<std::shared_ptr<const std::vector<int>>> rank_lists;
};

// What thousands of ranks have in common.
struct Pools {
  Pool<Stack> stacks;
  Pool<std::vector<int>> rank_lists;
  Pool<SharedTables> tables;
  std::tuple<Pool<decltype(Process::stacks)>, Pool<decltype(Process::settings)>,
             Pool<decltype(Membership::site_counts)>>
      lists;
  std::shared_ptr<snapshot::FrameCache> frames = std::make_shared<snapshot::FrameCache>();
};

}  // namespace ncclspy
