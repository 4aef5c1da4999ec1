#include <gmock/gmock.h>

#include "collector/operate/preload_variables.h"
#include "collector/operate/run/run_identity.h"

namespace ncclspy {
namespace {

TEST(WithPreload, KeepsOthersButComesBeforeNccl) {
  EXPECT_EQ(WithPreload("", "/x/libncclspy.so"), "/x/libncclspy.so");
  EXPECT_EQ(WithPreload("libasan.so /a/b.so", "spy"), "libasan.so:/a/b.so:spy");
  EXPECT_EQ(WithPreload("libasan.so:/new/libnccl.so.2", "spy"), "libasan.so:spy:/new/libnccl.so.2");
  EXPECT_EQ(WithPreload("/old/libncclspy.so:a.so", "spy"), "a.so:spy");
}

TEST(PreloadVariables, AddToTheUsersSanitizerOptionsOnlyWhereNeeded) {
  const auto options = [](const Variables& environment) {
    return VariableIn(PreloadVariables(environment, "spy"), "ASAN_OPTIONS");
  };
  EXPECT_EQ(options({{"ASAN_OPTIONS", "a=1"}}), "verify_asan_link_order=0:a=1");
  EXPECT_EQ(options({{"ASAN_OPTIONS", "verify_asan_link_order=1"}}), "");
  EXPECT_EQ(options({{"LD_PRELOAD", "libasan.so"}}), "");
}

Variables SlurmTask(const char* step, const char* tasks, const char* task) {
  return {{"SLURM_JOB_ID", "7"},
          {"SLURM_STEP_ID", step},
          {"SLURM_STEP_NUM_TASKS", tasks},
          {"SLURM_PROCID", task}};
}

Process StartedBy(const RunIdentity& identity) {
  return {.settings = {{kRunVariable, identity.variable}}};
}

TEST(RunIdentity, TasksOfOneStepAreSiblings) {
  const RunIdentity first = IdentifyRun(SlurmTask("0", "2", "0"), 1);
  const RunIdentity second = IdentifyRun(SlurmTask("0", "2", "1"), 2);
  EXPECT_TRUE(first.FindAround(StartedBy(second)));
  EXPECT_NE(first.wrapper, second.wrapper);
  EXPECT_FALSE(first.FindAround(StartedBy(IdentifyRun(SlurmTask("1", "2", "1"), 3))));
  EXPECT_FALSE(first.FindAround(Process{}));
}

TEST(RunIdentity, RunsFromOneInteractiveShellAreNot) {
  const Variables shell = SlurmTask("0", "1", "0");
  EXPECT_FALSE(IdentifyRun(shell, 1).FindAround(StartedBy(IdentifyRun(shell, 2))));
  EXPECT_TRUE(IdentifyRun({}, 1).FindAround(StartedBy(IdentifyRun({}, 1))));
}

TEST(RunIdentity, NestedWrappersEachFindTheirOwnSiblings) {
  const RunIdentity outer = IdentifyRun(SlurmTask("0", "2", "0"), 1);
  Variables inside = SlurmTask("0", "2", "0");
  inside[kRunVariable] = outer.variable;
  const RunIdentity inner = IdentifyRun(inside, 2);
  EXPECT_NE(outer.launch, inner.launch);
  EXPECT_EQ(outer.FindAround(StartedBy(inner)).value_or(Wrapping{}).runs_inside, 1U);
  EXPECT_EQ(inner.FindAround(StartedBy(inner)).value_or(Wrapping{}).wrapper, inner.wrapper);
  EXPECT_FALSE(inner.FindAround(StartedBy(outer)));
}

TEST(RunIdentity, NodesAgreeOnTheStepWhateverTheirRestartCounts) {
  Variables restarted = SlurmTask("0", "2", "1");
  restarted["TORCHELASTIC_RESTART_COUNT"] = "1";
  EXPECT_EQ(IdentifyRun(restarted, 1).step, IdentifyRun(SlurmTask("0", "2", "0"), 2).step);
}

}  // namespace
}  // namespace ncclspy
