#include "interpose/base/warn.h"

#include <poll.h>
#include <sys/stat.h>
#include <unistd.h>

#include <csignal>
#include <cstdarg>
#include <cstdint>
#include <cstdio>
#include <cstring>

#include "interpose/base/atomic.h"
#include "interpose/base/host_state.h"

namespace ncclspy::preload {
namespace {

uint32_t warned_causes = 0;

// The file that was standard error when the process started. Zeroes if there was none.
struct stat first_standard_error;
bool standard_error_was_noted = false;

[[gnu::constructor]] void NoteStandardError() {
  const KeepHostState keep;
  fstat(STDERR_FILENO, &first_standard_error);
  Store(standard_error_was_noted, true);
}

// A job that closes descriptor 2 finds its next data file there, and nothing tells that from a log.
bool StandardErrorIsTheFirst() {
  if (!Load(standard_error_was_noted)) return true;  // Another library's constructor runs first.
  struct stat now;
  return fstat(STDERR_FILENO, &now) == 0 && now.st_dev == first_standard_error.st_dev &&
         now.st_ino == first_standard_error.st_ino;
}

// A line is shorter than PIPE_BUF, so it fits any pipe that has room at all.
bool StandardErrorHasRoom() {
  pollfd stream = {.fd = STDERR_FILENO, .events = POLLOUT};
  return poll(&stream, 1, 0) == 1;
}

// A closed pipe or a log at its size limit raises a signal that would end the job, and the terminal
// of a background job one that would stop it.
void WriteWithoutSignal(const char* line, size_t size) {
  sigset_t fatal;
  sigset_t previous;
  sigemptyset(&fatal);
  sigaddset(&fatal, SIGPIPE);
  sigaddset(&fatal, SIGXFSZ);
  sigset_t blocked = fatal;
  sigaddset(&blocked, SIGTTOU);
  pthread_sigmask(SIG_BLOCK, &blocked, &previous);
  if (write(STDERR_FILENO, line, size) < 0 && (errno == EPIPE || errno == EFBIG)) {
    const timespec no_wait = {};
    sigtimedwait(&fatal, nullptr, &no_wait);
  }
  pthread_sigmask(SIG_SETMASK, &previous, nullptr);
}

}  // namespace

void Warn(Cause cause, const char* format, ...) {
  const uint32_t bit = 1U << static_cast<int>(cause);
  if ((Load(warned_causes) & bit) != 0) return;
  if ((__atomic_fetch_or(&warned_causes, bit, __ATOMIC_RELAXED) & bit) != 0) return;

  const KeepHostState keep;
  if (!StandardErrorIsTheFirst() || !StandardErrorHasRoom()) return;
  char line[1024];
  const int prefix = std::snprintf(line, sizeof(line), "ncclspy[%d]: ", getpid());
  va_list arguments;
  va_start(arguments, format);
  std::vsnprintf(line + prefix, sizeof(line) - prefix, format, arguments);
  va_end(arguments);
  const size_t size = std::strlen(line);
  for (size_t i = 0; i < size; ++i) {
    if (static_cast<unsigned char>(line[i]) < ' ') line[i] = '?';
  }
  line[size] = '\n';
  WriteWithoutSignal(line, size + 1);
}

}  // namespace ncclspy::preload
