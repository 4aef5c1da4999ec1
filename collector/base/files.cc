#include "collector/base/files.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <climits>
#include <cstdlib>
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
  const std::string temporary = JoinPath(
      ParentFolder(path), absl::StrCat(".ncclspy-", syscall(SYS_gettid), "-", now.tv_nsec, ".tmp"));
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
  char target[PATH_MAX];  // Replace what a symbolic link points to, not the link.
  return ReplaceFile(realpath(path.c_str(), target) != nullptr ? target : path, &old, bytes);
}

}  // namespace

UniqueFd::~UniqueFd() {
  if (valid()) close(fd_);
}

absl::Status SystemError(const std::string& action) {
  const auto code = errno == ENOENT ? absl::StatusCode::kNotFound : absl::StatusCode::kUnavailable;
  return {code, absl::StrCat(action, action.empty() ? "" : ": ", strerror(errno))};
}

std::string JoinPath(const std::string& folder, const std::string& name) {
  return folder.ends_with('/') ? folder + name : folder + "/" + name;
}

std::string ParentFolder(const std::string& path) {
  const size_t slash = path.rfind('/');
  return slash == path.npos ? "." : path.substr(0, std::max<size_t>(slash, 1));
}

bool IsHidden(const std::string& path) { return path[path.rfind('/') + 1] == '.'; }

absl::StatusOr<std::vector<std::string>> ListFolder(const std::string& folder) {
  DIR* directory = opendir(folder.c_str());
  if (directory == nullptr) return SystemError("");
  std::vector<std::string> paths;
  while (const dirent* entry = readdir(directory)) {
    const std::string name = entry->d_name;
    if (name != "." && name != "..") paths.push_back(JoinPath(folder, name));
  }
  closedir(directory);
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
