#include <gtest/gtest.h>

#include "tests/collector/analysis/job_script.h"

namespace ncclspy {
namespace {

TEST(JoinJobs, SuccessiveRunsWithOneIdAndAddressStayApart) {
  JobScript first(2);
  first.Train(3);
  first.Kill(first.everyone);
  JobScript second(2);
  second.now = first.now + kSecond;
  for (Process& process : second.evidence.processes) {
    process.started = second.now;
    process.pid += 50;
  }
  Evidence both = first.Sample();
  both.Append(second.Sample());
  const std::vector<Job> jobs = JoinJobs(std::move(both));
  ASSERT_EQ(jobs.size(), 2U);
  EXPECT_EQ(jobs[0].processes[0].pid, 150);
  EXPECT_EQ(jobs[0].processes.size(), 2U);
  EXPECT_NE(jobs[0].id, jobs[1].id);
}

TEST(JoinJobs, TheLauncherJoinsAJobThatUsesOnlySubgroups) {
  JobScript job(4);
  for (Process& process : job.evidence.processes) process.memberships.clear();
  job.Group("a", {0, 1});
  job.Group("b", {2, 3});
  const std::vector<Job> jobs = JoinJobs(job.Sample());
  ASSERT_EQ(jobs.size(), 1U);
  EXPECT_EQ(jobs[0].communicators.at(1).members.at(0).rank, 2);
}

TEST(JoinJobs, NodesWithoutALauncherAgreeOnTheIdWhicheverCommunicatorCameFirst) {
  JobScript job(4, 2);
  for (Process& process : job.evidence.processes) {
    process.launch = {};
    process.memberships.clear();
  }
  job.Group("a", {0, 1});
  job.Group("b", {2, 3});
  job.Group("world", job.everyone);
  for (const char* host : {"host0", "host1"}) {
    Evidence rank_index = job.Sample();
    std::erase_if(rank_index.processes,
                  [&](const Process& process) { return process.host != host; });
    EXPECT_EQ(JoinJobs(std::move(rank_index)).at(0).id, "world");
  }
}

TEST(JoinJobs, SlurmRanksThatNumberNodesAreNotUsed) {
  JobScript job(4, 2);
  for (int rank = 0; rank < 4; ++rank) {
    job.at(rank).launch.torch = {};
    job.at(rank).launch.slurm = {rank / 2, 2};
  }
  const Job joined = JoinJobs(job.Sample()).at(0);
  ASSERT_EQ(joined.ranks.size(), 4U);
  EXPECT_EQ(joined.ProcessOfRank(3)->pid, 103);
}

TEST(JoinJobs, AWildWorldSizeAddsNoUnseenRanks) {
  JobScript job(2);
  for (Process& process : job.evidence.processes) process.launch.torch.world_size = 1'000'000'000;
  EXPECT_EQ(JoinJobs(job.Sample()).at(0).ranks.size(), 2U);
}

TEST(JoinJobs, TheNewestSampleOfAProcessWins) {
  JobScript job(2);
  job.Train(1);
  Evidence older = job.Sample();
  job.Train(1);
  Evidence both = job.Sample();
  both.Append(std::move(older));
  const Job joined = JoinJobs(std::move(both)).at(0);
  ASSERT_EQ(joined.processes.size(), 2U);
  EXPECT_EQ(joined.processes[0].calls.size(), 4U);
}

}  // namespace
}  // namespace ncclspy
