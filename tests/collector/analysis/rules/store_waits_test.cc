#include <gmock/gmock.h>

#include "tests/collector/analysis/job_script.h"

namespace ncclspy {
namespace {

constexpr char kWorldsId[] = "/default_pg/0//cuda//0";

// No rank has made a communicator yet.
JobScript Starting(int ranks, int ranks_per_host = 8) {
  JobScript job(ranks, ranks_per_host);
  for (Process& process : job.evidence.processes) process.memberships.clear();
  return job;
}

TEST(StoreWaits, ARankBeforeTheRendezvousIsNamedAndNotTheServerThatAwaitsIt) {
  JobScript job = Starting(3);
  job.at(2).started = 0;
  job.WaitOnStore({0}, "host0:29500", Op::kStoreConnect);
  job.WaitOnStore({1}, kWorldsId);
  job.Wait(5);
  EXPECT_FALSE(IsFault(job.Judge().kind));
  job.Wait(6);
  ExpectVerdict(job.Judge(), Kind::kInit, {2});
  job.evidence.processes.pop_back();
  ExpectVerdict(job.Judge(), Kind::kInit, {2});
}

TEST(StoreWaits, TheWorldsUniqueIdIsRankZerosToSet) {
  JobScript job = Starting(4);
  job.WaitOnStore({1, 2}, kWorldsId);
  job.Wait(30);
  ExpectVerdict(job.Judge(), Kind::kInit, {0});
}

TEST(StoreWaits, AKeyIsLaidToARankOnlyByElimination) {
  for (const Ranks& waiting : {Ranks{0, 2}, Ranks{0}}) {
    JobScript job(3);
    job.Train(5);
    job.WaitOnStore(waiting, "/ready");
    job.Wait(30);
    ExpectVerdict(job.Judge(), Kind::kMissing, waiting.size() == 2 ? Ranks{1} : Ranks{});
    EXPECT_EQ(job.Judge().confidence, Confidence::kLikely);
    EXPECT_THAT(job.Judge().summary, ::testing::HasSubstr("\"/ready\""));
  }
}

TEST(StoreWaits, ARankThatWaitsOnTheStoreIsNoRootWhileAnotherIsAbsent) {
  JobScript job(3);
  job.Train(5);
  job.WaitOnStore({1}, "/ready");
  job.AllReduce({2}, 10, 1000);
  job.Wait(30);
  ExpectVerdict(job.Judge(), Kind::kMissing, {0});
}

TEST(StoreWaits, WaitingForRanksThatTrainOrForOrdersFromOutsideIsNoFault) {
  JobScript job(3);
  job.Group("trainers", {0, 1});
  job.WaitOnStore({2}, "/checkpoint");
  job.Wait(300);
  job.AllReduce({0, 1}, 10, 1000, "trainers");
  ExpectVerdict(job.Judge(), Kind::kHealthy, {});
  job.WaitOnStore({0, 1}, "/order");
  job.Wait(300);
  ExpectVerdict(job.Judge(), Kind::kIdle, {});
}

TEST(StoreWaits, RanksThatAllFailToConnectPointAtTheAddress) {
  JobScript job = Starting(2);
  job.WaitOnStore(job.everyone, "wrong:29500", Op::kStoreConnect);
  job.Wait(30);
  ExpectVerdict(job.Judge(), Kind::kInit, {});
  EXPECT_THAT(job.Judge().next_step, ::testing::HasSubstr("MASTER_ADDR"));
}

TEST(StoreWaits, TheLaunchersWordSaysWhichUnseenRanksBelongHere) {
  for (const int local_size : {2, 3}) {
    JobScript job = Starting(4);
    job.evidence.processes.resize(2);
    for (Process& process : job.evidence.processes) process.launch.local_size = local_size;
    job.WaitOnStore({0, 1}, "host0:29500", Op::kStoreConnect);
    job.Wait(30);
    ExpectVerdict(job.Judge(), Kind::kInit, local_size == 3 ? Ranks{2} : Ranks{});
  }
}

TEST(StoreWaits, ANodeThatHasNotStartedGetsTheLaunchPatience) {
  JobScript job = Starting(4, 2);
  job.evidence.processes.resize(2);
  job.WaitOnStore({0, 1}, "host0:29500", Op::kStoreConnect);
  job.Wait(30);
  ExpectVerdict(job.Judge(), Kind::kInit, {});
  const Diagnosis patient =
      Diagnose(JoinJobs(job.Sample()).at(0), {.launch_patience = 60 * kSecond});
  EXPECT_FALSE(IsFault(patient.verdict.kind));
}

}  // namespace
}  // namespace ncclspy
