#include "interpose/segment/other_segments.h"

#include <dirent.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <climits>
#include <csignal>
#include <cstddef>
#include <cstdio>

#include "interpose/base/atomic.h"
#include "interpose/base/clock.h"
#include "interpose/base/host_state.h"
#include "interpose/base/open_file.h"
#include "interpose/base/settings.h"
#include "interpose/base/text.h"
#include "interpose/segment/layout.h"
#include "interpose/segment/oom_counter.h"

namespace ncclspy::preload {
namespace {

// Launchers stop the other ranks within this of seeing one fail.
constexpr uint64_t kLaunchersReaction = 5 * kSecond;

// Those that a child with this process's first variables would use. The second may be empty.
char child_folders[2][PATH_MAX];
uint64_t loaded_at = 0;  // Vouches for those.
uint64_t last_failed_child = 0;

// A segment's name ends "-PID-START.segment". 0 for any other name.
pid_t PidInName(const char* name) {
  const char* end = EndsWith(name, segment::kFileSuffix) ? std::strrchr(name, '-') : nullptr;
  const void* dash = end != nullptr ? memrchr(name, '-', end - name) : nullptr;
  return dash != nullptr ? static_cast<pid_t>(LeadingNumber(static_cast<const char*>(dash) + 1))
                         : 0;
}

// Only this user's, and of this very format.
bool ReadProcessOf(const OpenFile& file, segment::Process* process) {
  struct stat status;
  struct {
    segment::Header header;
    segment::Section section;
  } front;
  return file && fstat(file.descriptor(), &status) == 0 && S_ISREG(status.st_mode) &&
         status.st_uid == geteuid() &&
         pread(file.descriptor(), &front, sizeof(front), 0) == sizeof(front) &&
         std::memcmp(front.header.magic, segment::kMagic, sizeof(segment::kMagic)) == 0 &&
         front.header.format_version == segment::kFormatVersion &&
         front.section.offset == kSectionAlignment &&
         front.section.record_size >= sizeof(*process) &&
         pread(file.descriptor(), process, sizeof(*process), kSectionAlignment) == sizeof(*process);
}

template <typename Record>
void WriteField(const OpenFile& file, size_t offset, const Record& record) {
  // Writing beyond `ulimit -f` would raise SIGXFSZ.
  rlimit limit;
  if (getrlimit(RLIMIT_FSIZE, &limit) != 0 || limit.rlim_cur < 2 * kSectionAlignment) return;
  [[maybe_unused]] const ssize_t written = pwrite(file.descriptor(), &record, sizeof(record),
                                                  static_cast<off_t>(kSectionAlignment + offset));
}

// Calls visit(file, process) for the segments whose pid `is_wanted`. Never for the caller's own,
// since closing that would drop its lock.
template <typename Filter, typename Visitor>
void VisitSegments(Filter is_wanted, Visitor visit) {
  const KeepHostState keep;
  for (const char* path : child_folders) {
    const OpenFile folder(AT_FDCWD, path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW);
    alignas(dirent64) char entries[512];
    for (long size = 0; folder && (size = syscall(SYS_getdents64, folder.descriptor(), entries,
                                                  sizeof(entries))) > 0;) {
      for (const char* entry = entries; entry < entries + size;) {
        const char* name = entry + offsetof(dirent64, d_name);
        uint16_t length = 0;
        std::memcpy(&length, entry + offsetof(dirent64, d_reclen), sizeof(length));
        entry += length;
        const pid_t pid = PidInName(name);
        if (pid <= 0 || pid == getpid() || !is_wanted(pid)) continue;
        const OpenFile file(folder.descriptor(), name, O_RDWR | O_NOFOLLOW | O_NONBLOCK);
        segment::Process process;
        if (ReadProcessOf(file, &process) && process.pid == pid) visit(file, process);
      }
    }
  }
}

// Containers and earlier processes have equal pids, but the lock names its holder in our numbering.
bool IsLockedBy(const OpenFile& file, pid_t pid) {
  struct flock lock = {.l_type = F_WRLCK, .l_whence = SEEK_SET};
  return fcntl(file.descriptor(), F_GETLK, &lock) == 0 && lock.l_type != F_UNLCK &&
         lock.l_pid == pid;
}

bool WasOurChild(const segment::Process& process) {
  struct stat ours;
  return process.parent_pid == getpid() && process.started >= loaded_at &&
         stat("/proc/self/ns/pid", &ours) == 0 && ours.st_ino == process.pid_namespace;
}

}  // namespace

void PrepareToNoteExits() {
  if (!WantsExits()) return;
  if (const char* chosen = ChosenFolder()) {
    CopyText(child_folders[0], chosen);
  } else {
    for (size_t i = 0; i < 2; ++i)
      std::snprintf(child_folders[i], PATH_MAX, "%s%u", segment::kDefaultFolderPrefixes[i],
                    geteuid());
  }
  Store(loaded_at, Now());
}

void NoteFailedChild(pid_t child, int signal) {
  if (Load(loaded_at) == 0) return;
  const uint64_t now = Now();
  Store(last_failed_child, now);
  if (signal == 0) return;  // A process records its own exit.
  VisitSegments(
      [child](pid_t pid) { return pid == child; },
      [&](const OpenFile& file, const segment::Process& process) {
        if (process.reaped.time != 0 || !WasOurChild(process)) return;
        WriteField(file, offsetof(segment::Process, reaped),
                   segment::Reaped{now, signal, signal == SIGKILL && OomKillsHaveRisen(process)});
      });
}

void NoteSignal(pid_t target, int signal) {
  const bool asks_to_end = signal == SIGTERM || signal == SIGKILL || signal == SIGINT ||
                           signal == SIGHUP || signal == SIGQUIT;
  if (!asks_to_end || target == -1 || Load(loaded_at) == 0) return;
  const uint64_t failed = Load(last_failed_child);
  const uint64_t now = Now();
  const segment::Signalled signalled = {now, signal, getpid(),
                                        failed != 0 && now - failed < kLaunchersReaction};
  const auto is_target = [target](pid_t pid) {
    if (target > 0) return pid == target;
    return target == 0 ? getpgid(pid) == getpgrp() : getpgid(pid) + target == 0;
  };
  VisitSegments(is_target, [&](const OpenFile& file, const segment::Process& process) {
    const uint64_t earlier = process.signalled.time;
    if ((earlier == 0 || now > earlier + segment::kLongestGrace) && IsLockedBy(file, process.pid))
      WriteField(file, offsetof(segment::Process, signalled), signalled);
  });
}

}  // namespace ncclspy::preload
