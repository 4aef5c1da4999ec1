#include <gmock/gmock.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>

#include "collector/base/subprocess.h"
#include "collector/sources/live/host_facts.h"
#include "collector/sources/live/native_threads.h"
#include "collector/sources/live/procfs.h"
#include "collector/sources/live/python_stacks.h"

namespace ncclspy {
namespace {

class HostFactsTest : public ::testing::Test {
 protected:
  HostFactsTest() { mkdtemp(root_.data()); }
  ~HostFactsTest() override { std::filesystem::remove_all(root_); }

  void Put(const std::string& path, const std::string& text) const {
    std::filesystem::create_directories(std::filesystem::path(root_ + path).parent_path());
    std::ofstream(root_ + path) << text;
  }

  std::string root_ = ::testing::TempDir() + "ncclspy-XXXXXX";
};

TEST_F(HostFactsTest, OomKillsComeFromTheNearestGroupThatCounts) {
  Put("/proc/1/cgroup", "0::/job/step/task\n");
  Put("/sys/fs/cgroup/job/step/memory.events", "oom 9\noom_kill 2\noom_group_kill 0\n");
  Put("/sys/fs/cgroup/job/memory.events", "oom_kill 5\n");
  EXPECT_EQ(CgroupOomKills(1, root_), 2);
  Put("/proc/2/cgroup", "5:cpu:/x\n4:memory:/docker/abc\n0::/\n");
  Put("/sys/fs/cgroup/memory/memory.oom_control", "oom_kill_disable 0\nunder_oom 0\noom_kill 3\n");
  EXPECT_EQ(CgroupOomKills(2, root_), 3);
  EXPECT_EQ(CgroupOomKills(3, root_), 0);
}

TEST_F(HostFactsTest, OnlyPortsThatWereInUseAreReportedDown) {
  const auto port = [&](const std::string& device, const char* state, const char* sent) {
    Put("/sys/class/infiniband/" + device + "/ports/1/state", state);
    Put("/sys/class/infiniband/" + device + "/ports/1/counters/port_xmit_data", sent);
  };
  port("mlx5_0", "4: ACTIVE\n", "100\n");
  port("mlx5_1", "1: DOWN\n", "100\n");
  port("mlx5_2", "1: DOWN\n", "0\n");
  EXPECT_THAT(InactivePortEvents(root_),
              ::testing::ElementsAre(::testing::Field(&Event::text, "port 1 of mlx5_1 is DOWN")));
}

TEST(HostFacts, XidsAreThoseSinceTheJobBeganFolded) {
  const std::vector<Event> events = XidEvents(
      "<4>[   50.100000] NVRM: Xid (PCI:0000:3b:00): 48, pid=1, an earlier job's\n"
      "<6>[  200.000000] eth0: link up\n"
      "<4>[  300.500000] NVRM: Xid (PCI:0000:3b:00): 79, pid=2, GPU has fallen off the bus.\n"
      "<4>[  301.000000] NVRM: Xid (PCI:0000:3b:00): 79, pid=3, GPU has fallen off the bus.\n",
      100, {});
  ASSERT_EQ(events.size(), 1);
  EXPECT_EQ(events[0].text, "NVRM: Xid (PCI:0000:3b:00): 79, pid=2, GPU has fallen off the bus.");
  EXPECT_EQ(events[0].repeats, 2);
}

TEST(HostFacts, AnXidIsKeptHoweverManyOthersCameFirst) {
  std::string log;
  for (int xid = 1; xid <= 79; ++xid)
    log += "<4>[ 3.0] NVRM: Xid (PCI:0000:3b:00): " + std::to_string(xid) + ", pid=2\n";
  EXPECT_EQ(XidEvents(log, 0, {}).size(), 79);
}

TEST(HostFacts, AnotherProgramsFaultIsLeftOutButAHardwareFaultIsNot) {
  const auto count = [](const std::string& xid, const std::set<uint64_t>& own_pids) {
    return XidEvents("<4>[ 3.0] NVRM: Xid (PCI:0000:00:06): " + xid + ", name=a\n", 0, own_pids)
        .size();
  };
  EXPECT_EQ(count("31, pid=4720", {12}), 0);
  EXPECT_EQ(count("31, pid=4720", {12, 4720}), 1);
  EXPECT_EQ(count("31, pid=4720", {}), 1);
  EXPECT_EQ(count("31, pid='<unknown>'", {12}), 1);
  EXPECT_EQ(count("79, pid=4720", {12}), 1);
}

TEST(Procfs, AProcessNameMayLookLikeFields) {
  const auto stat = ParseTaskStat("9 (a) R 1 (b) D 4 9 9 0 -1 0 0 0 0 0 1 2 3 4 20 0 1 0 777 0 0");
  ASSERT_TRUE(stat);
  EXPECT_EQ(std::tie(stat->name, stat->state, stat->parent, stat->cpu_ticks, stat->start_ticks),
            std::tuple("a) R 1 (b", 'D', 4, 10, 777));
  EXPECT_FALSE(ParseTaskStat("9 (a) R 1"));
}

TEST(PySpyDump, MayLackIdsAndNames) {
  const auto threads = ParsePySpyDump(R"([{"os_thread_id": null, "thread_name": null, "frames": [
      {"name": "load", "filename": "/data.py", "line": 4}]}, {"frames": []}])");
  ASSERT_TRUE(threads.ok());
  ASSERT_EQ(threads->size(), 1);
  EXPECT_THAT(threads->front().frames, ::testing::ElementsAre(Frame{"load", "/data.py", 4}));
  EXPECT_FALSE(ParsePySpyDump("[{").ok());
  EXPECT_FALSE(ParsePySpyDump("[1]").ok());
}

TEST(WaitsForGpu, KnowsBlockingCallsByTheirExportedNames) {
  for (const char* name : {"cudaStreamSynchronize", "cuCtxSynchronize_v2", "hipDeviceSynchronize",
                           "cuMemcpyDtoH_v2_ptds", "cudaMemcpyAsync"}) {
    EXPECT_TRUE(WaitsForGpu(name)) << name;
  }
  for (const char* name : {"cudaEventQuery", "cudaStreamWaitEvent", "my_cudaMemcpy", ""}) {
    EXPECT_FALSE(WaitsForGpu(name)) << name;
  }
}

TEST(RunProgram, PassesInputAndKeepsOutputsApart) {
  const std::string input(1 << 20, 'x');
  const auto result = RunProgram({"sh", "-c", "cat; echo a >&2; echo why >&2; exit 3"},
                                 {.input = input, .timeout = 600 * kSecond});
  EXPECT_EQ(result->output, input);
  EXPECT_EQ(result->Failure(), "exit status 3: why");
}

TEST(RunProgram, EndsAProgramThatTakesTooLongOrFloods) {
  EXPECT_TRUE(RunProgram({"sleep", "3600"}, {.timeout = kMillisecond})->timed_out);
  EXPECT_TRUE(absl::IsResourceExhausted(
      RunProgram({"yes"}, {.timeout = 600 * kSecond, .most_output = 1000}).status()));
  EXPECT_TRUE(absl::IsNotFound(RunProgram({"/no/such/program"}).status()));
}

}  // namespace
}  // namespace ncclspy
