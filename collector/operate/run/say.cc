#include "collector/operate/run/say.h"

#include <fcntl.h>
#include <poll.h>
#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <condition_variable>
#include <mutex>
#include <system_error>
#include <thread>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "collector/report/safe_text.h"

namespace ncclspy {
namespace {

constexpr std::chrono::seconds kWaitForOneMessage{2};
constexpr std::chrono::seconds kWaitAtEnd{10};
constexpr size_t kMostUnwrittenBytes = 256 << 10;

// The job may have made the descriptor non-blocking, since we share it.
void WritePatiently(std::string_view text) {
  while (!text.empty()) {
    const ssize_t count = write(STDERR_FILENO, text.data(), text.size());
    if (count >= 0) {
      text.remove_prefix(count);
    } else if (errno == EAGAIN) {
      pollfd writable{.fd = STDERR_FILENO, .events = POLLOUT};
      poll(&writable, 1, -1);
    } else if (errno != EINTR) {
      return;
    }
  }
}

// Writes on a thread of its own, which lives only while there is something to write.
class ErrorOutput {
 public:
  void Write(const std::string& text) {
    std::unique_lock lock(mutex_);
    if (unwritten_.size() < kMostUnwrittenBytes) {
      unwritten_ += text;
    } else if (!unwritten_.ends_with(kOverflow)) {
      unwritten_ += kOverflow;
    }
    if (!std::exchange(writing_, true)) {
      try {
        std::thread(&ErrorOutput::Drain, this).detach();
      } catch (const std::system_error&) {  // The user's limit on threads is reached.
        lock.unlock();
        return Drain();
      }
    }
    if (!stuck_) stuck_ = !AwaitWritten(lock, kWaitForOneMessage);
  }

  void Finish() {
    std::unique_lock lock(mutex_);
    if (!writing_) return;
    // With the job gone, the room in a larger pipe is ours, and its reader may yet wake up.
    if (const int size = fcntl(STDERR_FILENO, F_GETPIPE_SZ); size > 0)
      fcntl(STDERR_FILENO, F_SETPIPE_SZ, int64_t{size} + 2 * kMostUnwrittenBytes);
    AwaitWritten(lock, kWaitAtEnd);
  }

 private:
  static constexpr std::string_view kOverflow =
      "ncclspy: some messages were dropped here, since standard error was not being read.\n";

  bool AwaitWritten(std::unique_lock<std::mutex>& lock, std::chrono::seconds timeout) {
    return written_.wait_for(lock, timeout, [this] { return !writing_; });
  }

  void Drain() {
    std::unique_lock lock(mutex_);
    while (!unwritten_.empty()) {
      const std::string text = std::exchange(unwritten_, "");
      lock.unlock();
      WritePatiently(text);
      lock.lock();
    }
    writing_ = stuck_ = false;
    written_.notify_all();
  }

  std::mutex mutex_;
  std::condition_variable written_;
  std::string unwritten_;
  bool writing_ = false;
  bool stuck_ = false;  // A wait for it has timed out, so nobody waits again.
};

// Never destroyed: its thread may be blocked when the process exits.
ErrorOutput& TheErrorOutput() {
  static auto* const output = new ErrorOutput;
  return *output;
}

}  // namespace

void SayLines(const std::string& lines) {
  std::string text;
  for (const auto line : absl::StrSplit(absl::StripSuffix(lines, "\n"), '\n')) {
    absl::StrAppend(&text, "ncclspy:", line.empty() ? "" : " ", line, "\n");
  }
  // A report starts on a line of its own, also after the job's progress bar.
  const bool is_report = text.find('\n') + 1 < text.size();
  TheErrorOutput().Write(is_report ? "\n" + text : text);
}

void Say(const std::string& message) { SayLines(TerminalSafe(message)); }

void FinishSaying() { TheErrorOutput().Finish(); }

}  // namespace ncclspy
