#include "interpose/segment/folder.h"

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cinttypes>
#include <climits>
#include <cstdio>

#include "interpose/base/settings.h"
#include "interpose/base/text.h"
#include "interpose/segment/layout.h"

namespace ncclspy::preload {
namespace {

// NCCL needs /dev/shm too. With this share, 8 ranks leave it over 3/4 of Docker's 64 MB.
constexpr uint64_t kFreeSpacePerDefaultSegment = 32;
constexpr uint64_t kFreeSpacePerChosenSegment = 2;

// With "link/" or "link/." the kernel would follow the link despite O_NOFOLLOW.
void TrimPath(char* path) {
  for (size_t size = std::strlen(path);
       size > 1 && (EndsWith(path, "/") || EndsWith(path, "/."));) {
    path[--size] = '\0';
  }
}

void MakeParents(char* path) {
  for (char* slash = path; (slash = std::strchr(slash + 1, '/')) != nullptr;) {
    *slash = '\0';
    mkdir(path, 0700);
    *slash = '/';
  }
}

size_t SizeWithin(uint64_t free_bytes, size_t chosen_size) {
  uint64_t size = chosen_size != 0
                      ? std::min(chosen_size, free_bytes / kFreeSpacePerChosenSegment)
                      : std::min(kDefaultSegmentSize, free_bytes / kFreeSpacePerDefaultSegment);
  // Growing a file past `ulimit -f` would kill the job with SIGXFSZ.
  rlimit limit;
  if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && limit.rlim_cur < size) size = limit.rlim_cur;
  return size < kSmallestSegmentSize ? 0 : size - size % kSectionAlignment;
}

}  // namespace

void NameSegment(const segment::Process& process, const char* suffix, FileName& name) {
  std::snprintf(name, sizeof(name), "%.*s-%d-%" PRIx64 "%s", static_cast<int>(sizeof(process.host)),
                process.host, process.pid, process.started + process.unix_offset, suffix);
  for (char* slash; (slash = std::strchr(name, '/')) != nullptr;) *slash = '_';
}

const char* Folder::Open(const char* given_path, bool is_default) {
  char path[PATH_MAX];
  if (std::strlen(given_path) >= sizeof(path)) return strerror(ENAMETOOLONG);
  CopyText(path, given_path);
  TrimPath(path);
  if (!is_default) MakeParents(path);
  const int mkdir_error = mkdir(path, 0700) == 0 ? 0 : errno;

  struct stat status;
  file_ = OpenFile(AT_FDCWD, path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW);
  if (!file_) {
    const int error = errno == ENOENT && mkdir_error != 0 ? mkdir_error : errno;
    if (lstat(path, &status) != 0) return strerror(error);
    if (S_ISLNK(status.st_mode)) return "it is a symbolic link";
    if (!S_ISDIR(status.st_mode) || status.st_uid == geteuid()) return strerror(error);
  } else if (fstat(descriptor(), &status) != 0) {
    return strerror(errno);
  }
  if (status.st_uid != geteuid()) return "it belongs to another user";
  // A folder that the user made keeps the mode that they gave it.
  if ((is_default || mkdir_error == 0) && (status.st_mode & 0777) != 0700)
    fchmod(descriptor(), 0700);
  return nullptr;
}

uint64_t Folder::TotalBytes() const {
  struct statfs space;
  if (fstatfs(descriptor(), &space) != 0 || space.f_blocks == 0) return UINT64_MAX;
  return space.f_blocks * space.f_bsize;
}

size_t Folder::AffordableSize(size_t chosen_size) const {
  struct statfs space;
  const bool limited = fstatfs(descriptor(), &space) == 0 && space.f_blocks != 0;
  return SizeWithin(limited ? space.f_bavail * space.f_bsize : UINT64_MAX, chosen_size);
}

size_t Folder::LargestSize(size_t chosen_size) const {
  return SizeWithin(TotalBytes(), chosen_size);
}

const char* Folder::UnsafeFileSystem() const {
  struct statfs space;
  return fstatfs(descriptor(), &space) == 0 ? segment::UnsafeFileSystem(space.f_type) : nullptr;
}

}  // namespace ncclspy::preload
