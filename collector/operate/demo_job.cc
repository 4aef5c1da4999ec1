#include "collector/operate/demo_job.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <filesystem>

#include "absl/strings/str_cat.h"
#include "collector/base/files.h"
#include "collector/operate/installation.h"

namespace ncclspy {
namespace {

[[noreturn]] void BecomeDemoRank(const std::string& program, const std::string& scenario,
                                 const std::vector<std::string>& variables, int output) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  dup2(output, STDOUT_FILENO);
  std::vector<const char*> environment;
  environment.reserve(variables.size() + 1);
  for (const std::string& variable : variables) environment.push_back(variable.c_str());
  environment.push_back(nullptr);
  execle(program.c_str(), program.c_str(), scenario.c_str(), nullptr, environment.data());
  std::perror(program.c_str());
  _exit(127);
}

}  // namespace

DemoJob::DemoJob() {
  sigemptyset(&ending_signals_);
  for (const int signal : {SIGINT, SIGTERM, SIGHUP}) sigaddset(&ending_signals_, signal);
  sigprocmask(SIG_BLOCK, &ending_signals_, &previous_mask_);
}

DemoJob::~DemoJob() {
  for (const pid_t rank : ranks_) kill(rank, SIGKILL);
  for (const pid_t rank : ranks_) waitpid(rank, nullptr, 0);
  std::error_code ignored;
  if (!folder_.empty()) std::filesystem::remove_all(folder_, ignored);
  sigprocmask(SIG_SETMASK, &previous_mask_, nullptr);
}

absl::Status DemoJob::Start(const std::string& scenario, std::vector<std::string> variables) {
  const absl::StatusOr<std::string> preload = FindPreload();
  if (!preload.ok()) return preload.status();
  const absl::StatusOr<std::string> program = FindInstalledFile("lib/ncclspy/sim/demo-job");
  if (!program.ok()) return program.status();

  const char* temporary = std::getenv("TMPDIR");
  const std::string parent = temporary != nullptr && *temporary != '\0' ? temporary : "/tmp";
  std::string folder = Path(parent) / "ncclspy-demo-XXXXXX";
  if (mkdtemp(folder.data()) == nullptr) {
    return SystemError("cannot make a folder in " + parent + " (set TMPDIR)");
  }
  folder_ = folder;

  int ends[2];
  if (pipe2(ends, O_CLOEXEC) != 0) return SystemError("cannot make a pipe");
  output_ = UniqueFd(ends[0]);
  const UniqueFd write_end(ends[1]);

  // LD_PRELOAD cannot hold a path with a space in it, but LD_LIBRARY_PATH can.
  variables.insert(
      variables.end(),
      {"LD_PRELOAD=libncclspy.so", "LD_LIBRARY_PATH=" + Path(*preload).parent_path().string(),
       "NCCLSPY_DIR=" + segment_folder(), "NCCLSPY_SIM_DIR=" + folder_,
       absl::StrCat("WORLD_SIZE=", kRanks)});
  for (int rank = 0; rank < kRanks; ++rank) {
    const pid_t pid = fork();
    if (pid < 0) return SystemError("cannot start a rank");
    if (pid == 0) {
      variables.push_back(absl::StrCat("RANK=", rank));
      variables.push_back(absl::StrCat("LOCAL_RANK=", rank));
      BecomeDemoRank(*program, scenario, variables, write_end.get());
    }
    ranks_.push_back(pid);
  }
  return absl::OkStatus();
}

absl::Status DemoJob::Tick() {
  const timespec moment = {0, 100'000'000};
  if (const int signal = sigtimedwait(&ending_signals_, nullptr, &moment); signal > 0) {
    raise(signal);  // It stays pending until the destructor has cleaned up.
    return absl::CancelledError("interrupted.");
  }
  bool failed = false;
  std::erase_if(ranks_, [&](pid_t rank) {
    int status = 0;
    if (waitpid(rank, &status, WNOHANG) == 0) return false;
    failed |= WIFEXITED(status) && WEXITSTATUS(status) != 0;
    return true;
  });
  return failed ? absl::InternalError("the demo's job failed, as it says above.")
                : absl::OkStatus();
}

bool DemoJob::HasReachedBug() const {
  pollfd output{.fd = output_.get()};
  return poll(&output, 1, 0) == 1 && (output.revents & POLLHUP) != 0;
}

}  // namespace ncclspy
