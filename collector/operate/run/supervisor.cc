#include "collector/operate/run/supervisor.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstdlib>

#include "collector/base/files.h"
#include "collector/base/subprocess.h"
#include "collector/operate/run/say.h"
#include "collector/operate/run/signal_witness.h"

namespace ncclspy {
namespace {

// Slurm signals a step's processes one after another.
constexpr Nanos kWaitForWitness = 50 * kMillisecond;
// Only a log on a filesystem that does not answer takes this long.
constexpr Nanos kWaitForWatcher = 2 * kSecond;
constexpr Nanos kGraceBeforeSigkill = 10 * kSecond;
constexpr Nanos kLongestLastLook = 60 * kSecond;
constexpr Nanos kLastLookWhenHurried = 5 * kSecond;

bool AsksToStop(int signal) {
  return signal == SIGTERM || signal == SIGINT || signal == SIGHUP || signal == SIGQUIT;
}

// All but those of job control, which must stop and resume us along with the job.
sigset_t RelayedSignals() {
  sigset_t signals;
  sigfillset(&signals);
  for (const int signal : {SIGTSTP, SIGTTIN, SIGTTOU, SIGCONT}) sigdelset(&signals, signal);
  return signals;
}

// So that the job's pipes close when the job closes them.
void KeepOnlyErrorsAnd(int kept) {
  for (const std::string& path : ListFolder("/proc/self/fd").value_or(std::vector<std::string>{})) {
    const int fd = std::stoi(Path(path).filename().string());
    if (fd != kept && fd != STDERR_FILENO) close(fd);
  }
  for (int fd = 0; fd >= 0 && fd < STDERR_FILENO;) fd = open("/dev/null", O_RDWR);
}

[[noreturn]] void BecomeWatcher(int socket, const std::function<void(const WatcherLink&)>& watch) {
  setsid();  // Signals for the job's process group must not keep it from saving.
  prctl(PR_SET_NAME, "ncclspy-watch");
  KeepOnlyErrorsAnd(socket);
  const WatcherLink link(socket);
  watch(link);
  FinishSaying();
  close(STDERR_FILENO);  // A thread that is stuck in the filesystem may keep this process alive.
  link.Send(Message::kClosed);
  _exit(0);
}

class Supervisor {
 public:
  Supervisor(pid_t job, pid_t watcher, WatcherLink link, UniqueFd signals)
      : job_(job), watcher_(watcher), link_(std::move(link)), signals_(std::move(signals)) {}

  int Run(SignalWitness& witness) {
    while (!job_status_) {
      const std::vector<int> signals = AwaitEvents(kill_deadline_, witness);
      if (!job_status_) Relay(signals, witness);
      if (kill_deadline_ && SteadyNow() >= *kill_deadline_) KillStragglers();
    }
    while (kill_deadline_ && SteadyNow() < *kill_deadline_ && !Stragglers().empty()) {
      SleepFor(100 * kMillisecond);
    }
    if (kill_deadline_) KillStragglers();
    AwaitLastLook(witness);
    return killed_ ? W_EXITCODE(kExitKilledAfterVerdict, 0) : *job_status_;
  }

 private:
  std::vector<int> AwaitEvents(std::optional<Nanos> deadline, SignalWitness& witness) {
    pollfd sources[] = {{.fd = signals_.get(), .events = POLLIN},
                        {.fd = watching_ ? link_.fd() : -1, .events = POLLIN}};
    const timespec wait = ToTimespec(std::max<Nanos>(deadline.value_or(0) - SteadyNow(), 0));
    ppoll(sources, std::size(sources), deadline ? &wait : nullptr, nullptr);
    std::vector<int> signals = TakeOwnSignals();
    Reap(witness);
    if (sources[1].revents != 0) Handle(link_.Receive(0));
    return signals;
  }

  std::vector<int> TakeOwnSignals() {
    std::vector<int> signals;
    for (signalfd_siginfo info{}; read(signals_.get(), &info, sizeof info) == sizeof info;) {
      const bool our_own_doing = static_cast<pid_t>(info.ssi_pid) == getpid();  // Such as SIGPIPE.
      if (info.ssi_signo != SIGCHLD && !our_own_doing) signals.push_back(info.ssi_signo);
    }
    return signals;
  }

  // Any child: as a container's first process we inherit its orphans.
  void Reap(SignalWitness& witness) {
    int status = 0;
    for (pid_t child = 0; (child = waitpid(-1, &status, WNOHANG)) > 0;) {
      if (child == job_) job_status_ = status;
      if (child == watcher_) watcher_ = 0;
      witness.ChildEnded(child);
    }
  }

  void Handle(std::optional<Message> message) {
    if (message == Message::kClosed) {
      watching_ = false;
      if (!job_status_) Say("the watcher has stopped. The job goes on and is still recorded.");
    } else if (message == Message::kKill && !killed_ && !job_status_) {
      killed_ = true;
      kill_deadline_ = SteadyNow() + kGraceBeforeSigkill;
      for (const int pid : Stragglers()) {
        kill(pid, SIGTERM);
        kill(pid, SIGCONT);
      }
    }
  }

  void Relay(const std::vector<int>& signals, SignalWitness& witness) {
    if (signals.empty()) return;
    if (std::ranges::any_of(signals, AsksToStop)) link_.Send(Message::kSignalled);
    SleepFor(kWaitForWitness);
    std::vector<int> all = TakeOwnSignals();
    all.insert(all.begin(), signals.begin(), signals.end());
    const uint64_t seen_by_group = witness.TakeSignals();
    const bool job_is_in_group = getpgid(job_) == getpgrp();
    for (const int signal : all) {
      if (!job_is_in_group || (seen_by_group >> (signal - 1) & 1) == 0) kill(job_, signal);
    }
    Reap(witness);  // Its SIGCHLD may have been among those taken.
  }

  // The job's processes that still run. Each is remembered, as it is orphaned when its parent dies.
  std::vector<int> Stragglers() {
    const ProcessTable table;
    std::erase_if(doomed_, [&](const auto& process) {
      const auto now = table.all().find(process.first);
      return now == table.all().end() || now->second.start_ticks != process.second;
    });
    std::vector<int> roots;
    if (!job_status_ && table.all().contains(job_)) roots.push_back(job_);
    for (const auto& [pid, start] : doomed_) roots.push_back(pid);
    std::vector<int> pids;
    for (const int root : roots) {
      std::vector<int> family = table.Descendants(root);
      family.insert(family.begin(), root);
      for (const int pid : family) doomed_[pid] = table.all().at(pid).start_ticks;
    }
    pids.reserve(doomed_.size());
    for (const auto& [pid, start] : doomed_) pids.push_back(pid);
    return pids;
  }

  void KillStragglers() {
    for (const int pid : Stragglers()) kill(pid, SIGKILL);
    kill_deadline_.reset();
  }

  void AwaitLastLook(SignalWitness& witness) {
    link_.Send(*job_status_ == 0 && !killed_ ? Message::kEndedWell : Message::kEndedBadly);
    Nanos deadline = SteadyNow() + kLongestLastLook;
    while (watching_ && SteadyNow() < deadline) {
      if (std::ranges::any_of(AwaitEvents(deadline, witness), AsksToStop)) {
        deadline = std::min(deadline, SteadyNow() + kLastLookWhenHurried);
      }
    }
    if (watcher_ <= 0) return;
    kill(watcher_, SIGKILL);
    const Nanos reaped_by = SteadyNow() + kSecond;
    while (watcher_ > 0 && SteadyNow() < reaped_by) AwaitEvents(reaped_by, witness);
  }

  pid_t job_;
  pid_t watcher_;
  WatcherLink link_;
  UniqueFd signals_;
  bool watching_ = true;
  bool killed_ = false;
  std::optional<int> job_status_;
  std::optional<Nanos> kill_deadline_;
  std::map<int, uint64_t> doomed_;  // By pid, with its start time.
};

[[noreturn]] void BecomeJob(const std::vector<std::string>& command, const Variables& variables) {
  for (const auto& [name, value] : variables) setenv(name.c_str(), value.c_str(), 1);
  execvp(command.front().c_str(), ArgumentPointers(command).data());
  const bool missing = errno == ENOENT;
  Say(std::string(SystemError("cannot run " + command.front()).message()));
  _exit(missing ? 127 : 126);
}

// Shells and launchers tell a death by a signal from an exit. A container's first process survives.
void DieOf(int fatal_signal) {
  prctl(PR_SET_DUMPABLE, 0);  // The job's core file is the one that matters.
  signal(fatal_signal, SIG_DFL);
  sigset_t only;
  sigemptyset(&only);
  sigaddset(&only, fatal_signal);
  sigprocmask(SIG_UNBLOCK, &only, nullptr);
  raise(fatal_signal);
}

}  // namespace

absl::StatusOr<int> Supervise(const std::vector<std::string>& command, const Variables& variables,
                              const std::function<void(const WatcherLink&)>& watch) {
  const sigset_t relayed = RelayedSignals();
  sigset_t inherited_mask;
  sigprocmask(SIG_BLOCK, &relayed, &inherited_mask);
  const auto inherited_on_child =
      signal(SIGCHLD, SIG_DFL);  // If ignored, the status would be lost.

  // Standard descriptors that are closed must stay so for the job, but must not become ours.
  for (int fd = 0; fd >= 0 && fd < STDERR_FILENO;) fd = open("/dev/null", O_RDWR | O_CLOEXEC);
  UniqueFd signals(signalfd(-1, &relayed, SFD_NONBLOCK | SFD_CLOEXEC));
  int ends[2];
  if (!signals.valid() || socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0) {
    return SystemError("cannot start the watcher");
  }
  const pid_t watcher = fork();
  if (watcher == 0) BecomeWatcher(ends[1], watch);
  close(ends[1]);
  WatcherLink link(ends[0]);
  link.Receive(kWaitForWatcher);

  int status = 0;
  {
    SignalWitness witness;
    const pid_t job = fork();
    if (job < 0) return SystemError("cannot start " + command.front());
    if (job == 0) {
      signal(SIGCHLD, inherited_on_child);
      sigprocmask(SIG_SETMASK, &inherited_mask, nullptr);
      BecomeJob(command, variables);
    }
    status = Supervisor(job, watcher, std::move(link), std::move(signals)).Run(witness);
  }
  if (WIFSIGNALED(status)) DieOf(WTERMSIG(status));
  return ShellStatus(status);
}

}  // namespace ncclspy
