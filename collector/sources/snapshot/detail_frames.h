#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "collector/sources/snapshot/layout.h"

namespace ncclspy::snapshot {

// The frames that were unpacked last, up to 16 MiB. Thread-safe.
class FrameCache {
 public:
  using Key = std::pair<uint64_t, uint64_t>;  // The snapshot and the frame.

  std::shared_ptr<const std::string> Find(Key key);
  void Add(Key key, std::shared_ptr<const std::string> bytes);

 private:
  std::mutex mutex_;
  absl::flat_hash_map<Key, std::shared_ptr<const std::string>> recent_, older_;
  size_t recent_bytes_ = 0;
};

// Where a snapshot's detail is: in memory, or else in a file from an offset on.
struct DetailPlace {
  std::shared_ptr<const std::string> memory;
  std::string path;
  uint64_t offset = 0;
};

// The detail of one snapshot.
class DetailFrames {
 public:
  // Throws BadInput if the index does not fit `size` bytes, or those that are in memory.
  DetailFrames(DetailPlace place, uint64_t size, std::string_view index, uint64_t most_unpacked,
               std::shared_ptr<FrameCache> cache);

  // Throws BadInput.
  std::shared_ptr<const std::string> Unpack(uint64_t number) const;

 private:
  struct Frame {
    uint64_t offset;
    FrameEntry entry;
  };

  std::string_view InMemory(const Frame& frame) const;
  std::string ReadFromFile(const Frame& frame) const;

  DetailPlace place_;
  std::vector<Frame> frames_;
  uint64_t most_unpacked_;
  uint64_t id_;
  std::shared_ptr<FrameCache> cache_;
};

}  // namespace ncclspy::snapshot
