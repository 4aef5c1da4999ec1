#include "interpose/segment/segment_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstdlib>

#include "interpose/base/settings.h"
#include "interpose/base/text.h"
#include "interpose/base/warn.h"
#include "interpose/segment/environment.h"
#include "interpose/segment/folder.h"
#include "interpose/segment/layout.h"
#include "interpose/segment/pruning.h"

namespace ncclspy::preload {

const char* SegmentFile::Fill(int file, size_t size, const segment::Process& identity) {
  // Where locks do not work, the heartbeat alone tells whether the process lives.
  struct flock lock = {.l_type = F_WRLCK, .l_whence = SEEK_SET};
  fcntl(file, F_SETLK, &lock);
  fchmod(file, 0600);
  // Written first, so that a file left by a kill in the next milliseconds is known to be ours.
  struct {
    alignas(segment::Header) char first_page[kSectionAlignment];
    segment::Process process;
  } front = {.process = identity};
  WriteLayout(front.first_page, size,
              {identity.profiling != segment::Profiling::kOff, WantsGpuProgress()});
  errno = ENOSPC;  // What a short write means.
  if (pwrite(file, &front, sizeof(front), 0) != sizeof(front)) return strerror(errno);
  // Reserving every page now means that a full file system is never a SIGBUS later.
  int error = EINTR;
  for (int attempt = 0; error == EINTR && attempt < 100; ++attempt) {
    error = posix_fallocate(file, 0, static_cast<off_t>(size));
  }
  if (error != 0) return strerror(error);
  void* memory = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_POPULATE, file, 0);
  if (memory == MAP_FAILED) return strerror(errno);
  base_ = static_cast<char*>(memory);
  WriteEnvironment(table<char>(segment::SectionKind::kEnvironment));
  return nullptr;
}

const char* SegmentFile::CreateIn(const char* folder_path, bool is_default, size_t chosen_size,
                                  const segment::Process& identity) {
  Folder folder;
  if (const char* problem = folder.Open(folder_path, is_default)) return problem;
  Prune(folder, identity, folder.LargestSize(chosen_size));
  const size_t size = folder.AffordableSize(chosen_size);
  if (size == 0) return "too little space is free";

  FileName partial;
  FileName name;
  NameSegment(identity, kPartialSuffix, partial);
  NameSegment(identity, segment::kFileSuffix, name);

  OpenFile file(folder.descriptor(), partial, O_RDWR | O_CREAT | O_EXCL);
  if (!file) return strerror(errno);
  const char* problem = Fill(file.descriptor(), size, identity);
  if (problem == nullptr &&
      renameat(folder.descriptor(), partial, folder.descriptor(), name) != 0) {
    problem = strerror(errno);
    munmap(base_, size);
  }
  if (problem != nullptr) {
    unlinkat(folder.descriptor(), partial, 0);
    return problem;
  }
  file.Release();  // Closing it would drop the lock.
  if (const char* type = folder.UnsafeFileSystem()) {
    Warn(Cause::kFileSystem,
         "%s is on %s, where a full disk or a lost server can stall this process or kill it with "
         "SIGBUS. Set NCCLSPY_DIR to a folder on tmpfs, ext4 or XFS",
         folder_path, type);
  }
  char absolute[PATH_MAX];  // The job may change its working directory.
  if (realpath(folder_path, absolute) == nullptr) CopyText(absolute, folder_path);
  std::snprintf(path_, sizeof(path_), "%s/%s", absolute, name);
  return nullptr;
}

bool SegmentFile::Create(const segment::Process& identity) {
  const size_t size = ChosenSegmentSize();
  if (const char* folder = ChosenFolder()) {
    const char* problem = CreateIn(folder, false, size, identity);
    if (problem == nullptr) return true;
    Warn(Cause::kFolder,
         "not recording: cannot use %s: %s. Set NCCLSPY_DIR to a folder of your own with room",
         folder, problem);
    return false;
  }

  char first[64];
  char second[64];
  std::snprintf(first, sizeof(first), "%s%u", segment::kDefaultFolderPrefixes[0], identity.uid);
  std::snprintf(second, sizeof(second), "%s%u", segment::kDefaultFolderPrefixes[1], identity.uid);
  const char* first_problem = CreateIn(first, true, size, identity);
  if (first_problem == nullptr) return true;
  const char* second_problem = CreateIn(second, true, size, identity);
  if (second_problem == nullptr) {
    Warn(Cause::kFolder, "recording in %s: cannot use %s: %s", second, first, first_problem);
    return true;
  }
  Warn(Cause::kFolder,
       "not recording: cannot use %s (%s) or %s (%s). Set NCCLSPY_DIR to a folder of your own",
       first, first_problem, second, second_problem);
  return false;
}

void SegmentFile::Remove() { unlink(path_); }

}  // namespace ncclspy::preload
