#include "collector/sources/live/thread_sample.h"

#include <elf.h>
#include <linux/capability.h>
#include <sys/ptrace.h>
#include <sys/uio.h>
#include <sys/user.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <thread>

#include "absl/strings/str_split.h"
#include "collector/base/clock.h"
#include "collector/base/files.h"
#include "collector/sources/live/procfs.h"

namespace ncclspy {
namespace {

constexpr size_t kMostStackBytes = 256 << 10;
constexpr Nanos kLongestWaitForPause = 500 * kMillisecond;
// A thread that is only passing between two waits is not worth the risk of interrupting the next.
constexpr int kLooksBeforePausing = 4;

absl::Status TracingError() {
  if (errno == EPERM || errno == EACCES)
    return absl::PermissionDeniedError("ptrace is not allowed");
  return absl::UnavailableError("the thread has ended");
}

// One piece per page, because a read that runs off the stack's end keeps only whole pieces.
absl::Status CopyStack(int thread, ThreadSample& sample) {
  constexpr uint64_t kPage = 4096;
  std::vector<iovec> pieces;
  for (uint64_t address = sample.sp; address - sample.sp + kPage <= kMostStackBytes;) {
    const uint64_t length = kPage - address % kPage;
    pieces.push_back({reinterpret_cast<void*>(address), length});
    address += length;
  }
  sample.stack.resize(kMostStackBytes);
  const iovec copy{sample.stack.data(), sample.stack.size()};
  const ssize_t copied = process_vm_readv(thread, &copy, 1, pieces.data(), pieces.size(), 0);
  if (copied < 0) return TracingError();
  sample.stack.resize(copied);
  return absl::OkStatus();
}

absl::Status CopyRegisters(int thread, ThreadSample& sample) {
  user_regs_struct r{};
  iovec copy{&r, sizeof r};
  if (ptrace(PTRACE_GETREGSET, thread, NT_PRSTATUS, &copy) != 0) return TracingError();
#if defined(__x86_64__)
  sample.registers = {r.rax, r.rdx, r.rcx, r.rbx, r.rsi, r.rdi, r.rbp, r.rsp, r.r8,
                      r.r9,  r.r10, r.r11, r.r12, r.r13, r.r14, r.r15, r.rip};
  sample.pc = r.rip;
  sample.sp = r.rsp;
#elif defined(__aarch64__)
  sample.registers.assign(std::begin(r.regs), std::end(r.regs));
  sample.registers.push_back(r.sp);
  sample.pc = r.pc;
  sample.sp = r.sp;
#else
  return absl::UnimplementedError("native stacks are not supported on this processor");
#endif
  return absl::OkStatus();
}

absl::Status PauseAndCopy(int thread, ThreadSample& sample) {
  if (ptrace(PTRACE_SEIZE, thread, nullptr, nullptr) != 0) {
    // We may read it, so the reason is another tracer or a filter on system calls.
    return absl::UnavailableError("the running thread cannot be paused");
  }
  if (ptrace(PTRACE_INTERRUPT, thread, nullptr, nullptr) != 0) return TracingError();
  int status = 0;
  const Nanos deadline = SteadyNow() + kLongestWaitForPause;
  pid_t changed = 0;
  while ((changed = waitpid(thread, &status, __WALL | WNOHANG)) == 0 && SteadyNow() < deadline) {
    SleepFor(kMillisecond / 10);
  }
  if (changed != thread || !WIFSTOPPED(status)) {
    return absl::UnavailableError("the thread stays in the kernel");
  }
  absl::Status copied = CopyRegisters(thread, sample);
  if (copied.ok()) copied = CopyStack(thread, sample);
  // A signal of the job's own may have stopped it first, and must still be delivered.
  const intptr_t signal = status >> 16 == 0 ? WSTOPSIG(status) : 0;
  ptrace(PTRACE_DETACH, thread, nullptr, signal);
  return copied;
}

absl::StatusOr<ThreadSample> SampleRunningThread(int thread) {
  ThreadSample sample;
  absl::Status status;
  // A thread that never stops cannot be detached, but the kernel lets go when its tracer ends.
  std::thread([&] { status = PauseAndCopy(thread, sample); }).join();
  if (!status.ok()) return status;
  return sample;
}

}  // namespace

absl::StatusOr<ThreadSample> SampleThread(int pid, int thread) {
  const std::string path = ThreadPath(pid, thread, "syscall");
  for (int running = 0, looks = 0; looks < 2 * kLooksBeforePausing; ++looks) {
    const auto before = ReadFileStart(path);
    if (!before.ok()) return TracingError();
    // "running", or the call's number and arguments, then the stack pointer and program counter.
    const std::vector<std::string> fields = absl::StrSplit(*before, ' ');
    if (fields.size() < 3) {
      if (++running == kLooksBeforePausing) return SampleRunningThread(thread);
      SleepFor(kMillisecond);
      continue;
    }
    running = 0;
    ThreadSample sample{.pc = std::strtoull(fields.back().c_str(), nullptr, 16),
                        .sp = std::strtoull(fields[fields.size() - 2].c_str(), nullptr, 16)};
    if (auto copied = CopyStack(thread, sample); !copied.ok()) return copied;
    if (ReadFileStart(path).value_or("") == *before) return sample;
  }
  return absl::UnavailableError("the thread kept moving");
}

int PtraceScope() {
  return static_cast<int>(
      NumberAfter(ReadKernelText("/proc/sys/kernel/yama/ptrace_scope"), "").value_or(0));
}

bool HasPtraceCapability() {
  const auto capabilities = NumberAfter(ReadKernelText("/proc/self/status"), "CapEff:", 16);
  return (capabilities.value_or(0) >> CAP_SYS_PTRACE & 1) != 0;
}

std::string PtraceAdvice() {
  if (PtraceScope() == 3) return "kernel.yama.ptrace_scope is 3, which only a reboot can lower";
  return std::string(PtraceScope() > 0 ? "run `sudo sysctl kernel.yama.ptrace_scope=0`"
                                       : "run ncclspy as the job's user or as root") +
         ", or in a container add the SYS_PTRACE capability";
}

}  // namespace ncclspy
