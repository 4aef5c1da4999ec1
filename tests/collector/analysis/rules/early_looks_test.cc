// A job seen while its ranks are still arriving or leaving. `ncclspy run` announces such reports.
#include <gmock/gmock.h>

#include "tests/collector/analysis/job_script.h"

namespace ncclspy {
namespace {

using testing::HasSubstr;

TEST(EarlyLooksTest, AMismatchNamesNobodyWhileRanksOnTheirWayCouldTurnTheVote) {
  JobScript job(4);
  job.Train(30);
  job.AllReduce({3}, 10, 1000);  // It misses the first evaluation, and so keeps to the habit.
  job.AllReduce({0}, 50, 7);
  ExpectVerdict(job.Judge(), Kind::kMismatch, {});
  job.AllReduce({1}, 50, 7);
  ExpectVerdict(job.Judge(), Kind::kMismatch, {});
  job.AllReduce({2}, 50, 7);
  ExpectVerdict(job.Judge(), Kind::kMismatch, {3});
}

TEST(EarlyLooksTest, AMismatchNeedNotWaitForRanksThatCannotTurnTheVote) {
  JobScript job(5);
  job.Train(30);
  job.AllReduce({0, 1, 2}, 10, 1000);
  job.AllReduce({3}, 50, 7);
  ExpectVerdict(job.Judge(), Kind::kMismatch, {3});
}

TEST(EarlyLooksTest, AMismatchIsJudgedWithoutRanksThatHaveStopped) {
  JobScript job(3);
  job.Train(30);
  job.AllReduce({0}, 10, 1000);
  job.AllReduce({1}, 50, 7);
  job.Wait(60);
  ExpectVerdict(job.Judge(), Kind::kMismatch, {1});
}

// Rank 1 is a collective behind, and its watchdog finds work unfinished for `seconds`.
JobScript RankBehindIsPolledFor(double seconds) {
  JobScript job(3);
  job.Train(5);
  job.AllReduce({0, 2}, 10, 1000);
  Membership& polled = job.at(1).memberships[0];
  polled.polls_began = job.now;
  job.Wait(seconds);
  polled.last_poll = job.now;
  return job;
}

Verdict JudgeImpatiently(const JobScript& job) {
  return Diagnose(JoinJobs(job.Sample()).at(0), {.stall_after = kSecond / 2}).verdict;
}

TEST(EarlyLooksTest, ARankIsNotMissingWhileItsWatchdogBeginsToFindWorkUnfinished) {
  ExpectVerdict(JudgeImpatiently(RankBehindIsPolledFor(0.8)), Kind::kHealthy, {});
  ExpectVerdict(JudgeImpatiently(RankBehindIsPolledFor(1.5)), Kind::kStalled, {});
}

TEST(EarlyLooksTest, NorBetweenTheFirstAndTheSecondPollOfASlowWatchdog) {
  JobScript job = RankBehindIsPolledFor(0.9);
  job.at(1).memberships[0].polls_began = job.now;
  job.Wait(0.95);
  ExpectVerdict(JudgeImpatiently(job), Kind::kHealthy, {});
}

TEST(EarlyLooksTest, NorBeforeASlowWatchdogsFirstPoll) {
  JobScript job(3);
  job.Train(5);
  job.AllReduce({0, 2}, 10, 1000);
  job.Wait(1.9);
  job.at(0).memberships[0].polls_began = job.at(0).memberships[0].last_poll = job.now;
  ExpectVerdict(JudgeImpatiently(job), Kind::kHealthy, {});
}

TEST(EarlyLooksTest, ItIsMissingOnceThePollsHaveEnded) {
  JobScript job = RankBehindIsPolledFor(0.3);
  job.Wait(2);
  ExpectVerdict(JudgeImpatiently(job), Kind::kMissing, {1});
}

void ExitCleanly(JobScript& job, int rank) {
  job.at(rank).liveness = Liveness::kExited;
  job.at(rank).exit_status = 0;
  job.at(rank).last_alive = job.now;
}

TEST(EarlyLooksTest, AJobWhoseFirstRankHasExitedIsNotSaidToMove) {
  JobScript job(3);
  job.Train(5);
  job.Wait(0.5);
  ExitCleanly(job, 0);
  job.Wait(0.1);
  ExpectVerdict(job.Judge(), Kind::kHealthy, {});
  EXPECT_THAT(job.Judge().summary, HasSubstr("rank 0 ended cleanly"));
}

TEST(EarlyLooksTest, AJobThatGoesOnWithoutARankMoves) {
  JobScript job(3);
  job.Group("rest", {1, 2});
  job.Train(5);
  ExitCleanly(job, 0);
  job.AllReduce({1, 2}, 30, 1, "rest");
  EXPECT_THAT(job.Judge().summary, HasSubstr("is moving"));
}

TEST(EarlyLooksTest, AJobThatHasClosedItsCommunicatorsIsNotSaidToMove) {
  JobScript job(2);
  job.Train(5);
  for (const int rank : job.everyone) job.at(rank).memberships[0].state = CommState::kDestroyed;
  ExpectVerdict(job.Judge(), Kind::kHealthy, {});
  EXPECT_THAT(job.Judge().summary, HasSubstr("closed their communicators"));
}

}  // namespace
}  // namespace ncclspy
