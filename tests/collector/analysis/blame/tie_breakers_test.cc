#include <gmock/gmock.h>

#include "tests/collector/analysis/job_script.h"

namespace ncclspy {
namespace {

TEST(TieBreakers, TwoRanksWithoutAPatternNameNobody) {
  JobScript job(2);
  job.AllReduce({0}, 10, 5);
  job.AllReduce({1}, 10, 6);
  ExpectVerdict(job.Judge(), Kind::kMismatch, {});
  EXPECT_EQ(job.Judge().first_divergence->sides.size(), 2U);
}

TEST(TieBreakers, OfTwoRanksTheOneThatMissedAScheduledCallDiverged) {
  JobScript job(2);
  for (int round = 0; round < 3; ++round) {
    job.Train(4);
    job.AllReduce(round < 2 ? job.everyone : Ranks{0}, 40, 7);
  }
  job.AllReduce({1}, 10, 1000);
  ExpectVerdict(job.Judge(), Kind::kMismatch, {1});
}

TEST(TieBreakers, OfTwoRanksTheOneWhoseScheduledCallCameAStepEarlySkippedThatStep) {
  for (const int culprit : {0, 1}) {
    JobScript job(2);
    for (int step = 1; step < 20; ++step) {
      job.AllReduce(job.everyone, 10, 1000);
      if (step == 10) job.AllReduce(job.everyone, 40, 7);
    }
    job.AllReduce({1 - culprit}, 10, 1000);
    job.AllReduce({culprit}, 40, 7);
    ExpectVerdict(job.Judge(), Kind::kMismatch, {culprit});
  }
}

TEST(TieBreakers, AMissedCallIsSaidOfItsRankSinceRanksOutsideTheCycleMadeItToo) {
  JobScript job(3);
  job.Group("data", {0, 2});
  for (int step = 1; step <= 14; ++step) {
    job.AllReduce({0, 2}, 10, 1000, "data");
    if (step % 7 == 0) job.AllReduce(step == 7 ? job.everyone : Ranks{0, 1}, 40);
  }
  job.AllReduce({2}, 10, 1000, "data");
  job.Wait(20);
  const Verdict verdict = job.Judge();
  ExpectVerdict(verdict, Kind::kDeadlock, {2});
  EXPECT_THAT(verdict.reasons,
              ::testing::Contains("Rank 2 left out a call that comes round at fixed intervals."));
}

TEST(TieBreakers, TheReasonClaimsNothingOfOutvotedRanks) {
  for (const bool has_outvoted : {false, true}) {
    JobScript job(has_outvoted ? 5 : 4);
    for (const int bucket : {100, 200, 100, 200}) job.AllReduce(job.everyone, 10, bucket);
    job.AllReduce({0, 1}, 10, 100);
    job.AllReduce({2, 3}, 10, 101);
    if (has_outvoted) job.AllReduce({4}, 10, 200);  // That is a usual size as well.
    EXPECT_THAT(job.Judge().reasons,
                ::testing::Contains(::testing::StartsWith(
                    has_outvoted ? "Of ranks 0-3, only ranks 0-1 kept" : "Only ranks 0-1 kept")));
  }
}

TEST(TieBreakers, AnOldDetourDoesNotTakeTheBlameForAWrongCount) {
  JobScript job(4);
  job.Group("pair0", {0, 1});
  job.Group("pair1", {2, 3});
  for (const int rank : job.everyone) job.Group("own" + std::to_string(rank), {rank});
  for (int step = 1; step <= 20; ++step) {
    if (step == 3) job.AllReduce({0}, 50, 1, "own0");
    job.AllReduce({0}, 10, 8, "pair0");
    job.AllReduce({1}, 10, step == 20 ? 9 : 8, "pair0");
    job.AllReduce({2, 3}, 10, 8, "pair1");
  }
  ExpectVerdict(job.Judge(), Kind::kMismatch, {1});
}

TEST(TieBreakers, ALineMayHaveSeveralUsualSizes) {
  for (const int culprit : {0, 1}) {
    JobScript job(2);
    for (const int bucket : {100, 200, 300, 100, 200, 300}) job.AllReduce(job.everyone, 10, bucket);
    job.AllReduce({1 - culprit}, 10, 100);
    job.AllReduce({culprit}, 10, 101);
    ExpectVerdict(job.Judge(), Kind::kMismatch, {culprit});
    EXPECT_EQ(job.Judge().tie_breaker, "usual_arguments");
  }
}

// Each step has a size of its own, which its two layers share.
JobScript JobWithSizesFromData() {
  JobScript job(2);
  for (const int tokens : {31, 57, 44, 90, 12}) {
    for (int layer = 0; layer < 2; ++layer) job.AllReduce(job.everyone, 10, tokens);
  }
  return job;
}

TEST(TieBreakers, ANewSizeAtALineWhoseSizesComeFromTheDataIsNoFault) {
  JobScript job = JobWithSizesFromData();
  job.AllReduce({0}, 10, 12);
  job.AllReduce({1}, 10, 73);
  ExpectVerdict(job.Judge(), Kind::kMismatch, {});
}

TEST(TieBreakers, ALineWhoseSizesComeFromTheDataStillHasItsUsualOperation) {
  for (const int culprit : {0, 1}) {
    JobScript job = JobWithSizesFromData();
    job.AllReduce(job.everyone, 10, 73);
    Process& process = job.at(culprit);
    process.calls.Edit().back().op = Op::kAllGather;
    process.memberships[0].collectives.EditHistories().arguments.departures.back().call.op =
        Op::kAllGather;
    ExpectVerdict(job.Judge(), Kind::kMismatch, {culprit});
  }
}

TEST(TieBreakers, SizesThatVaryWithOnePeerAreNotFixedForAnother) {
  for (const bool varies : {false, true}) {
    JobScript job(3);
    job.Train(3);
    for (int step = 1; step <= 3; ++step) {
      job.Transfer(0, Op::kSend, 1, 30, step == 3 ? 9 : 5);
      job.Transfer(1, Op::kRecv, 0, 40, 5);
      job.Transfer(0, Op::kSend, 2, 30, varies ? step : 5);
      job.Transfer(2, Op::kRecv, 0, 40, varies ? step : 5);
    }
    for (const int rank : job.everyone) job.at(rank).calls.Edit().clear();  // Only history is left.
    ExpectVerdict(job.Judge(), Kind::kMismatch, varies ? Ranks{} : Ranks{0});
  }
}

TEST(TieBreakers, ARankAtANewLineIsNotClearedByTheOthersNewSize) {
  JobScript job(2);
  for (int layer = 0; layer < 8; ++layer) job.AllReduce(job.everyone, 10, 31);
  job.AllReduce({0}, 10, 57);
  job.AllReduce({1}, 99);
  ExpectVerdict(job.Judge(), Kind::kMismatch, {1});
}

TEST(TieBreakers, OfTwoLinesThatTakeTurnsNeitherIsTheOthersClock) {
  JobScript job(2);
  for (int step = 1; step <= 4; ++step) {
    for (const int line : {10, 20, 30}) {
      const bool is_skipped = step == 4 && line == 20;
      job.AllReduce(is_skipped ? Ranks{0} : job.everyone, line, line);
    }
  }
  ExpectVerdict(job.Judge(), Kind::kMismatch, {1});
  EXPECT_EQ(job.Judge().tie_breaker, "usual_pattern");
}

TEST(TieBreakers, ThoseThatAreSkippedForTooManyFaultsAreAGap) {
  for (const int pairs : {16, 17}) {
    JobScript job(2 * pairs);
    for (int pair = 0; pair < pairs; ++pair) {
      const std::string id = "pair" + std::to_string(pair);
      job.Group(id, {2 * pair, 2 * pair + 1});
      job.AllReduce({2 * pair}, 10, 5, id);
      job.AllReduce({2 * pair + 1}, 20, 6, id);
    }
    EXPECT_EQ(::testing::Value(JobScript::DiagnosisOf(job.Sample()), HasGap("usual order")),
              pairs > 16);
  }
}

}  // namespace
}  // namespace ncclspy
