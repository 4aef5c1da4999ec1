#include "tests/collector/analysis/job_script.h"

namespace ncclspy {
namespace {

// All ranks issue an all-reduce from `line`, and `late` does so 50 ms after the others.
void AllReduceWithLateRank(JobScript& job, int late, int line, const std::string& group = "world") {
  Ranks others = job.everyone;
  std::erase(others, late);
  job.AllReduce(others, line, 1, group);
  job.Wait(0.04);
  job.AllReduce({late}, line, 1, group);
}

// Rank 0 copies each tensor to the host before it gathers the next.
void SaveCheckpoint(JobScript& job, int tensors, const std::string& group = "world") {
  for (int tensor = 0; tensor < tensors; ++tensor) AllReduceWithLateRank(job, 0, 90, group);
}

void TrainWithLateRank(JobScript& job, int late, int steps) {
  for (int step = 0; step < steps; ++step) {
    AllReduceWithLateRank(job, late, 10);
    job.AllReduce(job.everyone, 20);
  }
}

Ranks StragglersOf(const JobScript& job) {
  Ranks ranks;
  for (const Finding& finding : JobScript::DiagnosisOf(job.Sample()).findings) {
    if (finding.code == Code::kStraggler) ranks.push_back(finding.ranks.at(0));
  }
  return ranks;
}

TEST(LateArrivalsTest, ARankThatIsLateInEveryStepIsOne) {
  for (const int steps : {20, 2000}) {
    JobScript job(4);
    TrainWithLateRank(job, 2, steps);
    EXPECT_EQ(StragglersOf(job), Ranks{2}) << steps;
  }
}

TEST(LateArrivalsTest, TheRankThatWritesCheckpointsIsNone) {
  JobScript job(3);
  for (int checkpoint = 0; checkpoint < 3; ++checkpoint) {
    job.Train(30);
    SaveCheckpoint(job, 20);
  }
  EXPECT_EQ(StragglersOf(job), Ranks{});
}

TEST(LateArrivalsTest, NorWhenOneCheckpointFillsTheLatestCalls) {
  JobScript job(3);
  job.Train(1000);
  SaveCheckpoint(job, 700);
  EXPECT_EQ(StragglersOf(job), Ranks{});
}

TEST(LateArrivalsTest, NorWhenCheckpointsHaveACommunicatorOfTheirOwn) {
  JobScript job(3);
  job.Group("saving", job.everyone);
  job.Train(100);
  SaveCheckpoint(job, 40, "saving");
  EXPECT_EQ(StragglersOf(job), Ranks{});
}

TEST(LateArrivalsTest, ACheckpointDoesNotHideOne) {
  JobScript job(3);
  TrainWithLateRank(job, 1, 100);
  SaveCheckpoint(job, 60);
  TrainWithLateRank(job, 1, 20);
  EXPECT_EQ(StragglersOf(job), Ranks{1});
}

TEST(LateArrivalsTest, AFewRoundsSingleOutOneOfManyRanksButNotOneOfTwo) {
  for (const int ranks : {2, 8}) {
    JobScript job(ranks);
    TrainWithLateRank(job, 1, 10);
    EXPECT_EQ(StragglersOf(job), ranks == 2 ? Ranks{} : Ranks{1});
    TrainWithLateRank(job, 1, 10);
    EXPECT_EQ(StragglersOf(job), Ranks{1});
  }
}

}  // namespace
}  // namespace ncclspy
