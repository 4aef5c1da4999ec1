#include <fcntl.h>
#include <gmock/gmock.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <unistd.h>

#include <csignal>

#include "absl/strings/str_cat.h"
#include "collector/base/files.h"
#include "collector/sources/live/gpu_state.h"
#include "collector/sources/live/port_state.h"
#include "tests/collector/sources/live/fake_root.h"

namespace ncclspy {
namespace {

using ::testing::ElementsAre;
using ::testing::IsEmpty;

constexpr Nanos kAmpleTime = 60 * kSecond;

std::vector<std::string> LinesOfEvents(const std::vector<Event>& events) {
  std::vector<std::string> lines;
  for (const Event& event : events) {
    EXPECT_EQ(event.role, Role::kNote);
    lines.push_back(absl::StrCat(Name(event.severity), " ", Name(event.code), " ", event.text));
  }
  return lines;
}

class GpuStateTest : public FakeRootTest {
 protected:
  GpuStateTest() { setenv("FAKE_NVML_GPUS", (root_ + "/gpus").c_str(), 1); }

  // The job has GPU-a, and another job has GPU-b.
  void Set(const std::string& own, const std::string& other = "healthy 0") const {
    Put("/gpus", "GPU-b 0000:02:00.0 " + other + "\nGPU-a 0000:01:00.0 " + own + "\n");
  }
  void Begin(const std::string& own) {
    Set(own);
    at_start_ = ReadAllGpus(kAmpleTime, FAKE_NVML);
  }
  std::vector<std::string> Look(Nanos timeout = kAmpleTime, const char* library = FAKE_NVML) const {
    const std::vector<Gpu> gpus = {{.uuid = "GPU-a", .pci_address = "0000:01:00.0"}};
    return LinesOfEvents(GpuEvents(gpus, at_start_, ReadGpus(gpus, timeout, library)));
  }

  DeviceReadings at_start_;
};

TEST_F(GpuStateTest, WhatIsHealthyOrCannotBeAskedIsPassedOver) {
  EXPECT_THAT(Look(), IsEmpty());  // No driver.
  for (const char* condition : {"healthy 0", "unsupported 5", "crashing 0"}) {
    Set(condition);
    EXPECT_THAT(Look(), IsEmpty()) << condition;
  }
  Set("lost 0");
  EXPECT_THAT(Look(kAmpleTime, "libno-such-nvml.so.1"), IsEmpty());
  EXPECT_THAT(Look(kAmpleTime, SYMBOL_SAMPLE), IsEmpty());
}

TEST_F(GpuStateTest, AFaultIsReportedOnlyForTheJobsOwnGpu) {
  for (const auto& [condition, line] :
       {std::pair("lost 0", "GPU_LOST NVML says that GPU-a is lost"),
        {"reset 0", "GPU_NEEDS_RESET NVML says that GPU-a needs a reset"},
        {"reboot 0", "GPU_NEEDS_RESET NVML says that GPU-a needs a reboot"},
        {"remapping 0", "GPU_ECC_HISTORY NVML says that GPU-a has memory rows"},
        {"worn 0", "GPU_ECC_HISTORY NVML says that GPU-a has at some time failed"},
        {"healthy 2",
         "GPU_ECC_HISTORY NVML says that GPU-a has had 2 uncorrected ECC errors since"}}) {
    Set(condition);
    EXPECT_THAT(Look(), ElementsAre(::testing::StartsWith(std::string("warning ") + line)));
    Set("healthy 0", condition);
    EXPECT_THAT(Look(), IsEmpty()) << condition;
  }
}

TEST_F(GpuStateTest, EccErrorsAreThoseSinceTheBaseline) {
  const std::string has_had = "warning GPU_ECC NVML says that GPU-a has had ";
  Begin("healthy 5");
  EXPECT_THAT(Look(), IsEmpty());
  Set("healthy 7");
  EXPECT_THAT(Look(), ElementsAre(has_had + "2 uncorrected ECC errors during this job"));
  Set("healthy 1");
  EXPECT_THAT(Look(), ElementsAre(has_had + "at least 1 uncorrected ECC error during this job"));
  Set("healthy 0");
  EXPECT_THAT(Look(), IsEmpty());
  Begin("worn 0");
  EXPECT_THAT(Look(), ElementsAre(::testing::StartsWith("info GPU_ECC_HISTORY")));
}

TEST_F(GpuStateTest, AHungDriverIsReported) {
  Set("hanging 0");
  EXPECT_THAT(Look(100 * kMillisecond),
              ElementsAre(::testing::StartsWith("warning DRIVER_TIMEOUT NVML")));
}

TEST(DeviceProbe, TheChildHoldsNoneOfOurFiles) {
  const UniqueFd ours(fcntl(STDERR_FILENO, F_DUPFD, 100));
  const DeviceReadings readings = DeviceProbe().Read(kAmpleTime, [&](const auto& report) {
    report("child", "holds", fcntl(ours.get(), F_GETFD) != -1);
  });
  EXPECT_EQ(readings.Find("child", "holds"), 0);
}

// A traced child cannot be reaped while its tracer lives, much as one that is stuck in a driver.
TEST(DeviceProbe, AChildThatDoesNotGoAwayIsLeftAndGetsNoSuccessor) {
  DeviceProbe probe;
  const DeviceReadings first = probe.Read(2 * kSecond, [](const auto& report) {
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
    if (fork() == 0) {
      if (ptrace(PTRACE_SEIZE, getppid(), 0, 0) != 0) _exit(1);
      report("tracer", "pid", getpid());
      alarm(60);
    }
    pause();
  });
  EXPECT_TRUE(first.timed_out);
  const std::optional<uint64_t> tracer = first.Find("tracer", "pid");
  ASSERT_TRUE(tracer);
  const auto answer = [](const auto& report) { report("device", "value", 1); };
  const DeviceReadings second = probe.Read(kAmpleTime, answer);
  EXPECT_TRUE(second.timed_out && second.devices.empty());
  kill(static_cast<pid_t>(*tracer), SIGKILL);
  DeviceReadings later = second;
  for (int turn = 0; turn < 6000 && later.timed_out; ++turn, usleep(10'000))
    later = probe.Read(kAmpleTime, answer);
  EXPECT_EQ(later.Find("device", "value"), 1);
}

class PortStateTest : public FakeRootTest {
 protected:
  void Set(const std::string& file, const std::string& text, int adapter = 0) const {
    Put(absl::StrCat("/sys/class/infiniband/mlx5_", adapter, "/ports/1/", file), text + "\n");
  }
  DeviceReadings Read() const { return ReadPorts(kAmpleTime, root_); }

  // The events for a counter that goes from one value to another in a minute.
  std::vector<std::string> Change(const std::string& file, const char* from, const char* to) const {
    std::filesystem::remove_all(root_ + "/sys");
    Set(file, from);
    const DeviceReadings before = Read();
    Set(file, to);
    DeviceReadings now = Read();
    now.time = before.time + 60 * kSecond;
    return LinesOfEvents(PortErrorEvents(before, now));
  }
};

TEST_F(PortStateTest, OnlyPortsThatWereInUseAreReportedDown) {
  for (const int adapter : {0, 1, 2}) {
    Set("state", adapter == 0 ? "4: ACTIVE" : "1: DOWN", adapter);
    Set("counters/port_xmit_data", adapter == 2 ? "0" : "100", adapter);
  }
  const DeviceReadings at_start = Read();
  EXPECT_THAT(LinesOfEvents(InactivePortEvents({}, at_start)),
              ElementsAre("warning IB_PORT_DOWN port 1 of mlx5_1 is DOWN"));
  Set("state", "2: INIT");
  EXPECT_THAT(
      LinesOfEvents(InactivePortEvents(at_start, Read())),
      ElementsAre(
          "warning IB_PORT_DOWN port 1 of mlx5_0 is INIT, and was active when the job began"));
}

TEST_F(PortStateTest, OnlyARiseIsReported) {
  const auto is = [](const char* severity, const char* ending) {
    return ElementsAre(
        ::testing::AllOf(::testing::StartsWith(severity), ::testing::EndsWith(ending)));
  };
  EXPECT_THAT(Change("counters/symbol_error", "500", "503"), is("warning", ": symbol_error by 3"));
  EXPECT_THAT(Change("hw_counters/local_ack_timeout_err", "0", "9"), is("warning", "err by 9"));
  EXPECT_THAT(Change("hw_counters/packet_seq_err", "0", "9"), is("info", "err by 9"));
  EXPECT_THAT(Change("counters/symbol_error", "500", "2"), is("warning", "by at least 2"));
  EXPECT_THAT(Change("counters/link_downed", "250", "255"), is("warning", "by at least 5"));
  EXPECT_THAT(Change("counters/link_downed", "255", "255"), is("info", "new errors: link_downed"));
  EXPECT_THAT(Change("counters/symbol_error", "500", "500"), IsEmpty());
  EXPECT_THAT(Change("counters/symbol_error", "500", "0"), IsEmpty());
  EXPECT_THAT(Change("counters/symbol_error", "N/A (no PMA)", "500"), IsEmpty());
  EXPECT_THAT(Change("counters/port_xmit_wait", "0", "500"), IsEmpty());
  Set("counters/symbol_error", "500");
  EXPECT_THAT(PortErrorEvents({}, Read()), IsEmpty());
}

}  // namespace
}  // namespace ncclspy
