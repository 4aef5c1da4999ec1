#include <gmock/gmock.h>

#include "tests/collector/analysis/job_script.h"

namespace ncclspy {
namespace {

JobScript WithGloo(int ranks) {
  JobScript job(ranks);
  job.Group("gloo", job.everyone, Backend::kGloo);
  for (int step = 0; step < 5; ++step) {
    job.Train(1);
    job.GlooAllReduce(job.everyone, 30);
  }
  return job;
}

TEST(Gloo, RanksThatWaitInItAreVictims) {
  for (const bool skips : {false, true}) {
    JobScript job = WithGloo(3);
    job.Train(1);
    job.GlooAllReduce({0, 2}, 30);
    if (skips) job.AllReduce({1}, 10, 1000);
    job.Wait(30);
    ExpectVerdict(job.Judge(), skips ? Kind::kDeadlock : Kind::kMissing, {1});
  }
}

TEST(Gloo, ACallInTheBackgroundHoldsNobodyUpUntilTheJobStops) {
  JobScript job = WithGloo(3);
  job.GlooAllReduce({1, 2}, 50);
  for (int step = 0; step < 20; ++step) {
    job.Wait(3);
    job.Train(1);
  }
  const Diagnosis moving = JobScript::DiagnosisOf(job.Sample());
  ExpectVerdict(moving.verdict, Kind::kHealthy, {});
  EXPECT_THAT(moving.findings, ::testing::IsEmpty());
  job.Wait(30);
  ExpectVerdict(job.Judge(), Kind::kMissing, {0});
}

TEST(Gloo, ATimeoutBlamesTheAbsentRankWhicheverWaiterExitsFirst) {
  for (const int quickest : {0, 2}) {
    JobScript job = WithGloo(3);
    job.GlooAllReduce({0, 2}, 50);
    job.Wait(4);
    for (const int rank : {0, 2}) job.at(rank).calls.Edit().back().outcome = Outcome::kFailed;
    job.Kill({quickest});
    job.at(quickest).liveness = Liveness::kExited;
    job.at(quickest).exit_status = 1;
    job.Wait(0.01);
    job.Stop({1, 2 - quickest}, true);
    ExpectVerdict(job.Judge(), Kind::kMissing, {1});
  }
}

TEST(Gloo, AFinishedCallDoesNotVouchForTheGpu) {
  JobScript job = WithGloo(3);
  job.Train(1);
  job.Wait(2);
  job.GlooAllReduce(job.everyone, 30);
  job.Wait(30);
  EXPECT_THAT(JobScript::DiagnosisOf(job.Sample()), HasGap("whether the last calls finished"));
}

TEST(Gloo, EqualGroupsOfTwoRunsDoNotJoinThem) {
  JobScript first = WithGloo(2);
  first.Kill(first.everyone);
  JobScript second = WithGloo(2);
  second.evidence.processes.pop_back();
  Process& early = second.at(0);
  early.pid += 10;
  early.started = second.now = first.now + kSecond;
  early.memberships[0].id = "another world";
  Evidence both = first.Sample();
  both.Append(second.Sample());
  EXPECT_THAT(JoinJobs(std::move(both)), ::testing::SizeIs(2));
}

}  // namespace
}  // namespace ncclspy
