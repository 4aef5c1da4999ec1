#include "collector/base/subprocess.h"

#include <spawn.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <optional>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "collector/base/clock.h"
#include "collector/base/files.h"
#include "collector/base/variables.h"

namespace ncclspy {
namespace {

// Files in memory, not pipes: nothing can block on them, and a daemon that the program leaves
// behind (ssh's control master) cannot keep us waiting.
struct StandardStreams {
  UniqueFd input{memfd_create("input", MFD_CLOEXEC)};
  UniqueFd output{memfd_create("output", MFD_CLOEXEC)};
  UniqueFd errors{memfd_create("errors", MFD_CLOEXEC)};

  size_t BytesWritten() const {
    struct stat of_output{}, of_errors{};
    fstat(output.get(), &of_output);
    fstat(errors.get(), &of_errors);
    return of_output.st_size + of_errors.st_size;
  }
};

absl::StatusOr<pid_t> SpawnInOwnSession(const std::vector<std::string>& arguments,
                                        const StandardStreams& streams) {
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, streams.input.get(), STDIN_FILENO);
  posix_spawn_file_actions_adddup2(&actions, streams.output.get(), STDOUT_FILENO);
  posix_spawn_file_actions_adddup2(&actions, streams.errors.get(), STDERR_FILENO);

  sigset_t none, all;
  sigemptyset(&none);
  sigfillset(&all);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setsigmask(&attributes, &none);
  posix_spawnattr_setsigdefault(&attributes, &all);
  posix_spawnattr_setflags(&attributes,
                           POSIX_SPAWN_SETSID | POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF);

  pid_t pid = 0;
  const int error = posix_spawnp(&pid, arguments.front().c_str(), &actions, &attributes,
                                 ArgumentPointers(arguments).data(), environ);
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  if (error == 0) return pid;
  errno = error;
  return SystemError("cannot run " + arguments.front());
}

// The child's status, or nothing if it outlasts the timeout or floods its output.
std::optional<int> AwaitProgram(pid_t pid, Nanos timeout, const StandardStreams& streams,
                                size_t most_output) {
  const Nanos deadline = SteadyNow() + timeout;
  for (Nanos pause = kMillisecond;; pause = std::min(2 * pause, 16 * kMillisecond)) {
    int status = 0;
    if (waitpid(pid, &status, WNOHANG) != 0) return ShellStatus(status);
    if (SteadyNow() >= deadline || streams.BytesWritten() > most_output) return std::nullopt;
    SleepFor(pause);
  }
}

absl::Status ReadBack(const UniqueFd& file, size_t most, std::string& bytes) {
  lseek(file.get(), 0, SEEK_SET);
  return ReadUpTo(file.get(), most, bytes);
}

}  // namespace

std::string ProgramResult::Failure() const {
  if (timed_out) return "no answer in time";
  const std::string text(absl::StripAsciiWhitespace(errors));
  const std::string last_line = text.substr(text.rfind('\n') + 1, 300);
  return absl::StrCat("exit status ", status, last_line.empty() ? "" : ": ", last_line);
}

absl::StatusOr<ProgramResult> RunProgram(const std::vector<std::string>& arguments,
                                         const ProgramOptions& options) {
  const StandardStreams streams;
  if (!streams.input.valid() || !streams.output.valid() || !streams.errors.valid()) {
    return SystemError("cannot run " + arguments.front());
  }
  if (auto written = WriteAll(streams.input.get(), options.input); !written.ok()) return written;
  lseek(streams.input.get(), 0, SEEK_SET);
  const auto pid = SpawnInOwnSession(arguments, streams);
  if (!pid.ok()) return pid.status();

  ProgramResult result;
  std::optional<int> status = AwaitProgram(*pid, options.timeout, streams, options.most_output);
  result.timed_out = !status;
  for (const int signal : {SIGTERM, SIGKILL}) {  // SIGTERM lets srun cancel its step.
    if (status) break;
    kill(-*pid, signal);
    status = AwaitProgram(*pid, kSecond, streams, SIZE_MAX);
  }
  result.status = status.value_or(128 + SIGKILL);

  if (streams.BytesWritten() > options.most_output) {
    return absl::ResourceExhaustedError(
        absl::StrCat(arguments.front(), " wrote more than ", options.most_output, " bytes"));
  }
  absl::Status read = ReadBack(streams.output, options.most_output, result.output);
  read.Update(ReadBack(streams.errors, options.most_output, result.errors));
  if (!read.ok()) return read;
  return result;
}

std::string FindProgram(const std::string& name) {
  const auto is_program = [](const std::string& path) {
    struct stat file{};
    return stat(path.c_str(), &file) == 0 && S_ISREG(file.st_mode) &&
           access(path.c_str(), X_OK) == 0;
  };
  if (name.find('/') != name.npos) return is_program(name) ? name : "";
  const std::vector<std::string> folders = absl::StrSplit(OwnVariable("PATH"), ':');
  for (const std::string& folder : folders) {
    std::string path = Path(folder.empty() ? "." : folder) / name;
    if (is_program(path)) return path;
  }
  return "";
}

std::vector<char*> ArgumentPointers(const std::vector<std::string>& arguments) {
  std::vector<char*> pointers;
  pointers.reserve(arguments.size() + 1);
  for (const std::string& argument : arguments) {
    pointers.push_back(const_cast<char*>(argument.c_str()));
  }
  pointers.push_back(nullptr);
  return pointers;
}

int ShellStatus(int wait_status) {
  return WIFSIGNALED(wait_status) ? 128 + WTERMSIG(wait_status) : WEXITSTATUS(wait_status);
}

}  // namespace ncclspy
