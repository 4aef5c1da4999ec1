#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"

namespace ncclspy {

using Path = std::filesystem::path;

// Owns a file descriptor.
class UniqueFd {
 public:
  explicit UniqueFd(int fd = -1) : fd_(fd) {}
  UniqueFd(UniqueFd&& other) noexcept : fd_(std::exchange(other.fd_, -1)) {}
  UniqueFd& operator=(UniqueFd&& other) noexcept {
    std::swap(fd_, other.fd_);
    return *this;
  }
  ~UniqueFd();

  int get() const { return fd_; }
  bool valid() const { return fd_ >= 0; }

 private:
  int fd_;
};

// "`action`: REASON", from errno.
absl::Status SystemError(const std::string& action);

// The paths of a folder's entries, in natural order: "rank2" before "rank10".
absl::StatusOr<std::vector<std::string>> ListFolder(const std::string& folder);

// Appends to `bytes` until it holds `most` or the input ends.
absl::Status ReadUpTo(int fd, size_t most, std::string& bytes);

// The first `most` bytes of a file, which may be one in /proc.
absl::StatusOr<std::string> ReadFileStart(const std::string& path, size_t most = 1 << 20);

absl::Status WriteAll(int fd, std::string_view bytes);

// Replaces a file atomically: on failure, what it held before stays whole. "-" is standard output.
// Devices and pipes, such as /dev/termination-log, are written in place.
absl::Status WriteOutput(const std::string& path, std::string_view bytes);

}  // namespace ncclspy
