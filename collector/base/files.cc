#include "collector/base/files.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <ctime>

#include "absl/strings/str_cat.h"

namespace ncclspy {
namespace {

absl::Status WriteInPlace(const std::string& path, std::string_view bytes) {
  const UniqueFd file(open(path.c_str(), O_WRONLY | O_TRUNC | O_CLOEXEC));
  return file.valid() ? WriteAll(file.get(), bytes) : SystemError("");
}

// The standard stream that is open on this file, as with /dev/stdout, or -1.
int StandardStreamOn(const struct stat& file) {
  for (const int fd : {STDOUT_FILENO, STDERR_FILENO}) {
    struct stat stream;
    if (fstat(fd, &stream) == 0 && stream.st_dev == file.st_dev && stream.st_ino == file.st_ino) {
      return fd;
    }
  }
  return -1;
}

absl::Status ReplaceFile(const std::string& path, const struct stat* old, std::string_view bytes) {
  // Hidden, so that whoever reads the folder passes over it; unique across the hosts that share it.
  timespec now;
  clock_gettime(CLOCK_REALTIME, &now);
  const std::string temporary = Path(path).replace_filename(
      absl::StrCat(".ncclspy-", syscall(SYS_gettid), "-", now.tv_nsec, ".tmp"));
  const UniqueFd file(open(temporary.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666));
  // A file that is mounted into a container may sit in a folder that takes no new ones.
  const auto only_in_place = [&] {
    return old != nullptr && (errno == EACCES || errno == EROFS || errno == EBUSY);
  };
  if (!file.valid()) return only_in_place() ? WriteInPlace(path, bytes) : SystemError("");

  if (old != nullptr) fchmod(file.get(), old->st_mode & ACCESSPERMS);
  absl::Status status = WriteAll(file.get(), bytes);
  if (status.ok() && fsync(file.get()) != 0 && errno != EINVAL) status = SystemError("");
  if (status.ok()) {
    if (rename(temporary.c_str(), path.c_str()) == 0) return status;
    status = only_in_place() ? WriteInPlace(path, bytes) : SystemError("");
  }
  unlink(temporary.c_str());
  return status;
}

absl::Status WriteToPath(const std::string& path, std::string_view bytes) {
  struct stat old;
  if (stat(path.c_str(), &old) != 0) return ReplaceFile(path, nullptr, bytes);
  if (const int stream = StandardStreamOn(old); stream >= 0) return WriteAll(stream, bytes);
  if (!S_ISREG(old.st_mode)) return WriteInPlace(path, bytes);
  std::error_code error;  // Replace what a symbolic link points to, not the link.
  const std::string target = std::filesystem::canonical(path, error);
  return ReplaceFile(error ? path : target, &old, bytes);
}

}  // namespace

UniqueFd::~UniqueFd() {
  if (valid()) close(fd_);
}

absl::Status SystemError(const std::string& action) {
  const auto code = errno == ENOENT ? absl::StatusCode::kNotFound : absl::StatusCode::kUnavailable;
  return {code, absl::StrCat(action, action.empty() ? "" : ": ", strerror(errno))};
}

absl::StatusOr<std::vector<std::string>> ListFolder(const std::string& folder) {
  std::error_code error;
  std::vector<std::string> paths;
  for (std::filesystem::directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error)) {
    paths.push_back(entry->path());
  }
  // A folder in /proc may vanish while it is listed.
  if (error && paths.empty()) {
    errno = error.value();
    return SystemError("");
  }
  std::ranges::sort(paths, [](auto& a, auto& b) { return strverscmp(a.c_str(), b.c_str()) < 0; });
  return paths;
}

absl::Status ReadUpTo(int fd, size_t most, std::string& bytes) {
  size_t filled = bytes.size();
  absl::Status status;
  while (filled < most) {
    if (filled == bytes.size()) {
      // In steps, so that capacity which is never filled takes no memory.
      const size_t spare = bytes.capacity() - filled;
      const size_t step = std::clamp<size_t>(filled, 4096, 1 << 20);
      bytes.resize(
          std::min(most, filled + (filled > 0 && spare > 0 ? std::min(step, spare) : step)));
    }
    const ssize_t count = read(fd, bytes.data() + filled, bytes.size() - filled);
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) status = SystemError("");
    if (count <= 0) break;
    filled += count;
  }
  bytes.resize(filled);
  return status;
}

absl::StatusOr<std::string> ReadFileStart(const std::string& path, size_t most) {
  const UniqueFd file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!file.valid()) return SystemError("");
  std::string bytes;
  if (absl::Status status = ReadUpTo(file.get(), most, bytes); !status.ok()) return status;
  return bytes;
}

absl::Status WriteAll(int fd, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t count = write(fd, bytes.data(), bytes.size());
    if (count < 0 && errno != EINTR) return SystemError("");
    if (count > 0) bytes.remove_prefix(count);
  }
  return absl::OkStatus();
}

absl::Status WriteOutput(const std::string& path, std::string_view bytes) {
  absl::Status status = path == "-" ? WriteAll(STDOUT_FILENO, bytes) : WriteToPath(path, bytes);
  if (status.ok()) return status;
  return {status.code(), absl::StrCat("cannot write ", path == "-" ? "standard output" : path, ": ",
                                      status.message(), ".")};
}

}  // namespace ncclspy
