#include "collector/sources/snapshot/detail_frames.h"

#include <fcntl.h>
#include <unistd.h>

#include <atomic>
#include <cstring>

#include "collector/base/files.h"
#include "collector/sources/normalise.h"
#include "collector/sources/snapshot/compression.h"

namespace ncclspy::snapshot {
namespace {

std::atomic<uint64_t> snapshots_opened = 0;

}  // namespace

std::shared_ptr<const std::string> FrameCache::Find(Key key) {
  const std::lock_guard lock(mutex_);
  for (const auto* frames : {&recent_, &older_}) {
    if (const auto found = frames->find(key); found != frames->end()) return found->second;
  }
  return nullptr;
}

void FrameCache::Add(Key key, std::shared_ptr<const std::string> bytes) {
  constexpr size_t kHalf = 8 << 20;
  const std::lock_guard lock(mutex_);
  if (recent_bytes_ >= kHalf) {
    older_ = std::exchange(recent_, {});
    recent_bytes_ = 0;
  }
  recent_bytes_ += bytes->size();
  recent_[key] = std::move(bytes);
}

DetailFrames::DetailFrames(DetailPlace place, uint64_t size, std::string_view index,
                           uint64_t most_unpacked, std::shared_ptr<FrameCache> cache)
    : place_(std::move(place)),
      frames_(index.size() / sizeof(FrameEntry)),
      most_unpacked_(most_unpacked),
      id_(snapshots_opened++),
      cache_(std::move(cache)) {
  uint64_t offset = place_.offset;
  for (Frame& frame : frames_) {
    std::memcpy(&frame.entry, index.data(), sizeof frame.entry);
    index.remove_prefix(sizeof frame.entry);
    frame.offset = std::exchange(offset, offset + frame.entry.stored_size);
  }
  if (offset - place_.offset != size) throw BadInput("it is corrupt");
  for (const Frame& frame : frames_) {
    if (place_.memory != nullptr && Checksum(InMemory(frame)) != frame.entry.checksum)
      throw BadInput("it is corrupt (its checksum is wrong)");
  }
}

std::string_view DetailFrames::InMemory(const Frame& frame) const {
  return std::string_view(*place_.memory).substr(frame.offset, frame.entry.stored_size);
}

// The file is not kept open, since a job may have more nodes than a process has descriptors.
std::string DetailFrames::ReadFromFile(const Frame& frame) const {
  const UniqueFd file(open(place_.path.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC));
  std::string bytes(frame.entry.stored_size, 0);
  if (pread(file.get(), bytes.data(), bytes.size(), static_cast<off_t>(frame.offset)) !=
          std::ssize(bytes) ||
      Checksum(bytes) != frame.entry.checksum)
    throw BadInput("it is corrupt, or was replaced meanwhile");
  return bytes;
}

std::shared_ptr<const std::string> DetailFrames::Unpack(uint64_t number) const {
  if (auto cached = cache_->Find({id_, number})) return cached;
  if (number >= frames_.size()) throw BadInput("it is corrupt");
  const std::string read = place_.memory == nullptr ? ReadFromFile(frames_[number]) : "";
  const std::string_view stored = place_.memory == nullptr ? read : InMemory(frames_[number]);
  if (UnpackedSize(stored) > most_unpacked_) throw BadInput("it is corrupt");
  auto bytes = std::make_shared<const std::string>(Uncompress(stored));
  cache_->Add({id_, number}, bytes);
  return bytes;
}

}  // namespace ncclspy::snapshot
