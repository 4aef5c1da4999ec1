#include "collector/sources/byte_stream.h"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>

namespace ncclspy {

std::string_view ByteStream::Peek(size_t size) {
  while (pending_.size() < size && !ended_) {
    if (pending_.empty()) {
      pending_ = Produce(size);
      ended_ |= pending_.empty();
      continue;
    }
    if (pending_.data() != gathered_.data()) gathered_ = pending_;
    gathered_.reserve(std::min<uint64_t>(size, declared_size()));
    const std::string_view piece = Produce(size - gathered_.size());
    ended_ |= piece.empty();
    pending_ = gathered_.append(piece);
  }
  return pending_.substr(0, size);
}

std::string_view ByteStream::Take() {
  if (pending_.empty() && !ended_) {
    pending_ = Produce(kPieceSize);
    ended_ |= pending_.empty();
  }
  return std::exchange(pending_, {});
}

void ByteStream::End(std::string problem) {
  ended_ = true;
  problem_ = std::move(problem);
}

FileStream::FileStream(int fd, OnProgress on_progress)
    : fd_(fd), on_progress_(std::move(on_progress)) {
  struct stat status{};
  if (fstat(fd, &status) == 0 && S_ISREG(status.st_mode)) {
    size_ = std::max<off_t>(status.st_size - lseek(fd, 0, SEEK_CUR), 0);
  }
}

std::string_view FileStream::Produce(size_t wanted) {
  constexpr uint64_t kProgressInterval = 1 << 20;
  const ssize_t count = TEMP_FAILURE_RETRY(read(fd_, piece_.get(), std::min(wanted, kPieceSize)));
  if (count < 0) End(strerror(errno));
  const size_t size = std::max<ssize_t>(count, 0);
  done_ += size;
  if (on_progress_ && done_ % kProgressInterval < size) on_progress_(done_, size_);
  return {piece_.get(), size};
}

uint64_t FileStream::Seek(uint64_t size) {
  // A seek beyond the end would succeed, and hide that the file is cut short.
  size = std::min(size, size_ - std::min(size_, done_));
  if (size == 0 || lseek(fd_, size, SEEK_CUR) < 0) return 0;
  done_ += size;
  return size;
}

}  // namespace ncclspy
