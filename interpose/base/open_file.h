#pragma once

#include <fcntl.h>
#include <unistd.h>

#include <cstddef>
#include <utility>

namespace ncclspy::preload {

// A descriptor for the length of one scope. None may be used beyond the call that opened it: the
// job can close it at any later time, and give its number to a file of its own.
class OpenFile {
 public:
  OpenFile() = default;
  // `folder` is as for openat. If this fails, errno says why.
  OpenFile(int folder, const char* name, int flags)
      : descriptor_(openat(folder, name, flags | O_CLOEXEC, 0600)) {
    // The job's other threads may write to a closed standard stream, or redirect it.
    if (descriptor_ >= 0 && descriptor_ <= STDERR_FILENO) {
      close(std::exchange(descriptor_, fcntl(descriptor_, F_DUPFD_CLOEXEC, STDERR_FILENO + 1)));
    }
  }
  ~OpenFile() {
    if (descriptor_ >= 0) close(descriptor_);
  }
  OpenFile& operator=(OpenFile&& other) noexcept {
    std::swap(descriptor_, other.descriptor_);
    return *this;
  }

  explicit operator bool() const { return descriptor_ >= 0; }
  int descriptor() const { return descriptor_; }

  // Leaves it open, and forgets it.
  void Release() { descriptor_ = -1; }

 private:
  int descriptor_ = -1;
};

// Empty if it cannot be read, and cut to fit.
template <size_t kSize>
void ReadSmallFile(const char* path, char (&text)[kSize]) {
  const OpenFile file(AT_FDCWD, path, O_RDONLY);
  const ssize_t size = file ? read(file.descriptor(), text, kSize - 1) : 0;
  text[size > 0 ? size : 0] = '\0';
}

}  // namespace ncclspy::preload
