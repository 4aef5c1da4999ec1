#include "collector/sources/live/device_probe.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "collector/base/clock.h"
#include "collector/base/files.h"

namespace ncclspy {
namespace {

constexpr size_t kMostProbeOutput = 1 << 20;
constexpr Nanos kWaitForKilledProbe = 200 * kMillisecond;

// A child that hangs must not hold our locks, or keep a reader of our output waiting.
void KeepOnlyDescriptor(int kept) {
  for (const std::string& path : ListFolder("/proc/self/fd").value_or(std::vector<std::string>{})) {
    int fd = 0;
    if (absl::SimpleAtoi(Path(path).filename().string(), &fd) && fd != kept) close(fd);
  }
  for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; ++fd) open("/dev/null", O_RDWR);
}

[[noreturn]] void BecomeProbe(int output,
                              const std::function<void(const DeviceProbe::Report&)>& ask) noexcept {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  const rlimit no_core_file{};
  setrlimit(RLIMIT_CORE, &no_core_file);
  const int answers = fcntl(output, F_DUPFD, STDERR_FILENO + 1);
  KeepOnlyDescriptor(answers);
  ask([&](const std::string& device, const char* name, uint64_t value) {
    WriteAll(answers, absl::StrCat(device, "\t", name, "\t", value, "\n")).IgnoreError();
  });
  _exit(0);
}

bool ProbeEndsWithin(pid_t pid, Nanos timeout) {
  for (const Nanos deadline = SteadyNow() + timeout; waitpid(pid, nullptr, WNOHANG) == 0;) {
    if (SteadyNow() >= deadline) return false;
    SleepFor(2 * kMillisecond);
  }
  return true;
}

}  // namespace

std::optional<uint64_t> DeviceReadings::Find(const std::string& device,
                                             const std::string& name) const {
  const auto values = devices.find(device);
  if (values == devices.end() || !values->second.contains(name)) return std::nullopt;
  return values->second.at(name);
}

DeviceReadings DeviceProbe::Read(Nanos timeout, const std::function<void(const Report&)>& ask) {
  DeviceReadings readings{.time = SteadyNow()};
  if (const pid_t earlier = unkilled_; earlier != 0) {
    readings.timed_out = !ProbeEndsWithin(earlier, 0);
    if (readings.timed_out) return readings;
    unkilled_ = 0;
  }
  const UniqueFd output(memfd_create("readings", MFD_CLOEXEC));
  const pid_t pid = output.valid() ? fork() : -1;
  if (pid < 0) return readings;
  if (pid == 0) BecomeProbe(output.get(), ask);
  readings.timed_out = !ProbeEndsWithin(pid, timeout);
  if (readings.timed_out) {
    kill(pid, SIGKILL);
    if (!ProbeEndsWithin(pid, kWaitForKilledProbe)) unkilled_ = pid;
  }

  std::string text;
  lseek(output.get(), 0, SEEK_SET);
  ReadUpTo(output.get(), kMostProbeOutput, text).IgnoreError();
  for (const auto line : absl::StrSplit(text, '\n')) {
    const std::vector<std::string> fields = absl::StrSplit(line, '\t');
    if (uint64_t value = 0; fields.size() == 3 && absl::SimpleAtoi(fields[2], &value))
      readings.devices[fields[0]][fields[1]] = value;
  }
  return readings;
}

}  // namespace ncclspy
