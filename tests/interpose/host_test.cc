// The process behaves as it would without the preload.
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <chrono>
#include <csignal>
#include <filesystem>
#include <thread>

#include "tests/interpose/other_nccl.h"

namespace {
bool disk_is_slow = false;
uint64_t reserved_at = 0;

uint64_t SteadyNanos() {
  return std::chrono::steady_clock::now().time_since_epoch() / std::chrono::nanoseconds(1);
}
}  // namespace

// Takes the place of libc's in the preload, which reserves its segment with it.
extern "C" int posix_fallocate(int fd, off_t offset, off_t len) {
  if (disk_is_slow) usleep(300'000);
  reserved_at = SteadyNanos();
  return reinterpret_cast<decltype(&posix_fallocate)>(dlsym(RTLD_NEXT, "posix_fallocate"))(
      fd, offset, len);
}

namespace ncclspy::test {
namespace {

// Returns the record of a child that calls NCCL and then ends by `end`, and checks its status.
Process EndedBy(const std::function<void(const OtherNccl&)>& end, int wait_status) {
  std::filesystem::remove_all(SegmentFolder());
  const rlimit no_core = {};
  setrlimit(RLIMIT_CORE, &no_core);
  EXPECT_EQ(StatusOfChild([&] { end(OtherNccl()); }) & ~WCOREFLAG, wait_status);
  return Recording().process();
}

TEST(Host, AProcessThatMakesNoCallGetsNoFile) {
  int version = 0;
  SIM_CHECK(ncclGetVersion(&version) || ncclGroupStart() || ncclGroupEnd() ||
            ncclCommAbort(nullptr));
  EXPECT_FALSE(std::filesystem::exists(SegmentFolder()));
}

TEST(Host, ErrnoIsWhatTheLibrarySawAndLeft) {
  errno = EDOM;
  const OtherNccl other;
  EXPECT_EQ(errno, EDOM);
  other.RunDuringCalls([] { errno = ERANGE; });
  const auto errno_on_entry =
      reinterpret_cast<int (*)()>(dlsym(other.handle, "OtherNcclErrnoOnEntry"));
  for (size_t count = 1; count < 100; ++count) {
    errno = EILSEQ;
    other.Broadcast(count);
    ASSERT_EQ(errno, ERANGE);
    ASSERT_EQ(errno_on_entry(), EILSEQ);
  }
}

TEST(Host, ExceptionsPassThroughAndRecordingGoesOn) {
  const OtherNccl other;
  other.RunDuringCalls([] { throw std::out_of_range("from NCCL"); });
  EXPECT_THROW(other.Broadcast(1), std::out_of_range);
  other.RunDuringCalls(nullptr);
  const std::function<void()> from_deeper = [&] { other.Broadcast(2); };
  from_deeper();
  const Recording recording;
  EXPECT_EQ(Column(recording.DataCalls(), &Call::state),
            (std::vector{CallState::kDiscarded, CallState::kAccepted}));
  EXPECT_EQ(recording.DecodeCounts(recording.SequenceOf(1)), std::vector<uint64_t>{2});
}

TEST(Host, EndedThreadsLeaveNothingBehind) {
  const OtherNccl other;
  for (int i = 0; i < 300; ++i) std::thread([&] { other.Broadcast(); }).join();
  other.RunDuringCalls([] { pthread_exit(nullptr); });
  std::thread([&] { other.Broadcast(); }).join();
  const Recording recording;
  EXPECT_EQ(recording.Slots<Thread>(SectionKind::kThreads).size(), 1);
  EXPECT_EQ(recording.process().losses[kThreadsDropped], 0);
  EXPECT_EQ(recording.SequenceOf(1).issued, 300);
}

TEST(Host, HowTheProcessEndedIsRecorded) {
  const auto ending = [](const Process& process) {
    return std::pair(process.ending, process.exit_status);
  };
  EXPECT_EQ(ending(EndedBy([](auto&) { std::exit(3); }, 3 << 8)), std::pair(Ending::kExit, 3));
  EXPECT_EQ(ending(EndedBy([](auto&) { _exit(-1); }, 255 << 8)), std::pair(Ending::kExit, 255));
  EXPECT_EQ(EndedBy([](auto&) { std::abort(); }, SIGABRT).ending, Ending::kAbort);
  EXPECT_EQ(EndedBy([](auto&) { kill(getpid(), SIGKILL); }, SIGKILL).ending, Ending::kNone);
}

TEST(Host, ExitDuringACallLeavesItVisible) {
  const auto exit_in_call = [](const OtherNccl& other) {
    other.RunDuringCalls([] { std::exit(7); });
    other.Broadcast();
  };
  EXPECT_EQ(EndedBy(exit_in_call, 7 << 8).exit_status, 7);
  EXPECT_EQ(Recording().PinnedCalls().at(0).index, 1);
}

TEST(Host, ExecWorksAndDoesNotInheritTheSegment) {
  const auto exec = [](const OtherNccl&) {
    unsetenv("LD_PRELOAD");
    execl("/bin/sh", "sh", "-c", "ls -l /proc/$$/fd | grep -q segment || exit 9", nullptr);
  };
  EXPECT_EQ(EndedBy(exec, 9 << 8).ending, Ending::kNone);
}

TEST(Host, SignalsNeverLandOnTheHeartbeatThread) {
  const OtherNccl other;
  sigset_t terminate;
  sigemptyset(&terminate);
  sigaddset(&terminate, SIGTERM);
  pthread_sigmask(SIG_BLOCK, &terminate, nullptr);
  kill(getpid(), SIGTERM);
  const uint64_t beat = Recording().process().heartbeat;
  WaitUntil([&] { return Recording().process().heartbeat > beat + 30'000'000; });
  int received = 0;
  sigwait(&terminate, &received);
  EXPECT_EQ(received, SIGTERM);
}

// It would pass for a suspension, or blur the time of an early crash.
TEST(Host, TheTimeToCreateTheSegmentIsNoGapBetweenHeartbeats) {
  disk_is_slow = true;
  const OtherNccl other;
  const Recording recording;
  WaitUntil([&] { return recording.process().longest_beat_interval != 0; });
  const uint64_t longest = recording.process().longest_beat_interval;
  ASSERT_NE(reserved_at, 0);
  EXPECT_LE(longest, SteadyNanos() - reserved_at);
}

TEST(Host, AChildNeverWritesToItsParentsSegment) {
  const OtherNccl other;
  other.Broadcast();
  EXPECT_EQ(StatusOfChild([&] { SIM_CHECK(other.Broadcast()); }), 0);

  static pid_t child = -1;
  other.RunDuringCalls([] { child = fork(); });
  other.Broadcast();
  if (child == 0) _exit(5);
  waitpid(child, nullptr, 0);
  const Recording recording;
  EXPECT_EQ(recording.SequenceOf(1).issued, 2);
  EXPECT_EQ(recording.process().ending, Ending::kNone);
}

TEST(ThreadAfterFork, AChildThatMakesACommunicatorGetsItsOwnSegment) {
  const OtherNccl other;
  const Recording parents;
  EXPECT_EQ(StatusOfChild([] { OtherNccl().Broadcast(); }), 0);
  EXPECT_EQ(SegmentPaths().size(), 2);
  EXPECT_EQ(parents.Communicators().size(), 1);
}

// These need the real kernel and an uninstrumented build.

TEST(Kernel, TheHeartbeatKeepsNoFinishedProcessAlive) {
  // The raw call ends the thread like pthread_exit, without unwinding into the test framework.
  const int status = StatusOfChild([] {
    const OtherNccl other;
    syscall(SYS_exit, 0);
  });
  EXPECT_EQ(status, 0);
}

TEST(Kernel, TheSegmentIsLockedWhileItsProcessLives) {
  const OtherNccl other;
  const int status = StatusOfChild([] {
    flock lock = {.l_type = F_WRLCK};
    fcntl(open(SegmentPaths()[0].c_str(), O_RDONLY), F_GETLK, &lock);
    _exit(lock.l_type == F_WRLCK && lock.l_pid == getppid() ? 0 : 1);
  });
  EXPECT_EQ(status, 0);
}

TEST(Kernel, TheSteadyStateMakesNoSystemCall) {
  const auto run = [] {
    const OtherNccl other;
    // The clock is a system call only on machines whose kernel cannot do better.
    sock_filter rules[] = {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
                           BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_exit_group, 2, 0),
                           BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_clock_gettime, 1, 0),
                           BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
                           BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)};
    const sock_fprog filter = {std::size(rules), rules};
    for (int i = 0; i < 300'000; ++i) {
      other.Broadcast(1 + i % 7);
      if (i == 10)
        SIM_CHECK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) ||
                  prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter));
    }
    syscall(SYS_exit_group, 0);
  };
  EXPECT_EQ(StatusOfChild(run), 0);
  EXPECT_EQ(Recording().SequenceOf(1).accepted, 300'000);
}

}  // namespace
}  // namespace ncclspy::test
