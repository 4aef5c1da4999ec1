#include "collector/operate/run/signal_witness.h"

#include <fcntl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

#include "collector/sources/live/procfs.h"

namespace ncclspy {

void SignalWitness::Start() {
  int ends[2];
  if (pipe2(ends, O_CLOEXEC) != 0) return;
  const UniqueFd input(ends[0]);
  lifeline_ = UniqueFd(ends[1]);
  pid_ = fork();
  if (pid_ != 0) return;
  sigset_t all;
  sigfillset(&all);
  sigprocmask(SIG_SETMASK, &all, nullptr);
  dup2(input.get(), STDIN_FILENO);
  // cat refuses to start if its output is closed, and ours may be.
  const int nowhere = open("/dev/null", O_WRONLY);
  for (const int fd : {STDOUT_FILENO, STDERR_FILENO}) dup2(nowhere, fd);
  char* const no_variables[] = {nullptr};
  execle("/bin/cat", "cat", nullptr, no_variables);
  _exit(0);  // Without a witness, every signal is passed on.
}

void SignalWitness::Stop() {
  if (pid_ <= 0) return;
  kill(pid_, SIGKILL);
  waitpid(pid_, nullptr, 0);
  pid_ = 0;
}

uint64_t SignalWitness::TakeSignals() {
  if (pid_ <= 0) return 0;
  const uint64_t pending =
      NumberAfter(ReadKernelText(ProcPath(pid_, "status")), "ShdPnd:", 16).value_or(0);
  if (pending != 0) {  // Only a new process has none pending.
    Stop();
    Start();
  }
  return pending;
}

void SignalWitness::ChildEnded(pid_t child) {
  if (child == pid_) pid_ = 0;
}

}  // namespace ncclspy
