#include <gmock/gmock.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>

#include "collector/base/subprocess.h"
#include "collector/sources/live/host_facts.h"
#include "collector/sources/live/native_threads.h"
#include "collector/sources/live/procfs.h"
#include "collector/sources/live/python_stacks.h"
#include "tests/collector/sources/live/fake_root.h"

namespace ncclspy {
namespace {

class HostFactsTest : public FakeRootTest {};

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
