#include <gmock/gmock.h>

#include "tests/collector/analysis/job_script.h"

namespace ncclspy {
namespace {

TEST(Roots, AWaitIsAFaultOnlyAfterTheLimit) {
  JobScript job(3);
  job.Train(5);
  job.AllReduce({0, 2}, 10, 1000);
  job.Wait(9);
  ExpectVerdict(job.Judge(), Kind::kHealthy, {});
  EXPECT_EQ(job.Judge().waiting_site, 10U);
  job.Wait(2);
  ExpectVerdict(job.Judge(), Kind::kMissing, {1});
  EXPECT_EQ(job.Judge().first_divergence->index, 11U);
}

TEST(Roots, LearnedPatienceAppliesToItsSiteOnly) {
  JobScript job(2);
  job.AllReduce({1}, 30);
  job.Wait(15);
  const Job joined = JoinJobs(job.Sample()).at(0);
  ExpectVerdict(Diagnose(joined, {.patience_at_site = {{30, 20 * kSecond}}}).verdict,
                Kind::kHealthy, {});
  ExpectVerdict(Diagnose(joined, {.patience_at_site = {{31, 20 * kSecond}}}).verdict,
                Kind::kMissing, {0});
}

TEST(Roots, ARankHeldUpBehindAMatchedCallIsAVictim) {
  JobScript job(4);
  job.Group("a", {0, 1});
  job.Group("b", {1, 2});
  job.Group("c", {2, 3});
  job.AllReduce({1}, 1, 1, "a");
  job.AllReduce({1, 2}, 2, 1, "b");  // Rank 1's host ran ahead; its GPU never gets here.
  job.AllReduce({3}, 3, 1, "c");
  job.Wait(20);
  ExpectVerdict(job.Judge(), Kind::kMissing, {0});
  EXPECT_EQ(job.Judge().waits.size(), 3U);
}

TEST(Roots, AnOldSampleOfAPausedRankIsNotAnAbsence) {
  JobScript job(2, 1);
  job.Train(3);
  job.Wait(15);
  const Process paused = job.Sample().processes[0];
  job.Train(2000);
  Evidence mixed = job.Sample();
  mixed.processes[0] = paused;
  ExpectVerdict(JobScript::DiagnosisOf(mixed).verdict, Kind::kHealthy, {});
}

TEST(Roots, AQueueThatDrainedDoesNotExcuseAnAbsentRankThatWasKilledLater) {
  JobScript job(2);
  job.Train(5);
  Membership& world = job.at(1).memberships[0];
  world.polls_began = job.now;
  job.AllReduce({0}, 10, 1000);
  job.Wait(30);
  world.last_poll = job.at(1).gpu_moved = job.now;
  job.Wait(600);
  job.Kill(job.everyone);
  ExpectVerdict(job.Judge(), Kind::kMissing, {1});
}

TEST(Roots, AJobKilledDuringItsFirstCheckpointHasNoCulprit) {
  JobScript job(3);
  job.Train(5);
  job.AllReduce({1, 2}, 50);
  job.Wait(4);
  job.Kill(job.everyone);
  ExpectVerdict(job.Judge(), Kind::kHealthy, {});
}

TEST(Roots, AKillBlamesARankThatOthersRanAheadOfOnlyIfItHadBeenQuickerThere) {
  for (const int steps_together : {1, 3}) {
    JobScript job(3);
    job.Train(steps_together);
    for (int step = 0; step < 3; ++step) {
      job.AllReduce({0, 1}, 10, 1000);
      job.AllReduce({0, 1}, 20);
    }
    job.Wait(2);
    job.Kill(job.everyone);
    if (steps_together == 1) {
      ExpectVerdict(job.Judge(), Kind::kHealthy, {});
    } else {
      ExpectVerdict(job.Judge(), Kind::kMissing, {2});
    }
  }
}

TEST(Roots, ARankThatFinishedNormallyDidNotGiveUpOnOneSampledEarlier) {
  JobScript job(2, 1);
  job.Train(5);
  job.Wait(2);
  const Process early = job.Sample().processes[1];
  job.AllReduce(job.everyone, 30);
  job.Wait(1.5);
  job.Kill({0});
  job.at(0).liveness = Liveness::kExited;
  Evidence evidence = job.Sample();
  evidence.processes[1] = early;
  ExpectVerdict(JobScript::DiagnosisOf(evidence).verdict, Kind::kHealthy, {});
}

TEST(Roots, WorkThatFinishedLongAgoDoesNotExcuseAnAbsentRank) {
  JobScript job(2);
  job.Train(5);
  job.at(0).memberships[0].polls_began = job.now;
  job.Wait(2);
  job.at(0).memberships[0].last_poll = job.now;
  job.AllReduce({1}, 10, 1000);
  job.Wait(600);
  job.Kill(job.everyone);
  ExpectVerdict(job.Judge(), Kind::kMissing, {0});
}

TEST(Roots, ALoneNodeBlamesNoRankThatMayWaitForAnotherNode) {
  JobScript job(4, 2);
  job.Group("local", {0, 1});
  job.Group("across", {1, 3});
  job.AllReduce({1}, 1, 1, "across");
  job.AllReduce({0}, 2, 1, "local");
  job.Wait(20);
  ExpectVerdict(job.Judge(), Kind::kMissing, {3});
  job.evidence.processes.resize(2);
  const Diagnosis lone = JobScript::DiagnosisOf(job.Sample());
  ExpectVerdict(lone.verdict, Kind::kUnknown, {});
  EXPECT_THAT(lone.gaps, ::testing::Contains(::testing::HasSubstr("recording 2 of 4 ranks")));
}

}  // namespace
}  // namespace ncclspy
