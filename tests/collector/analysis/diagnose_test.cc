#include <gmock/gmock.h>

#include "tests/collector/analysis/job_script.h"

namespace ncclspy {
namespace {

using ::testing::HasSubstr;

TEST(Diagnose, AWaitIsAFaultOnlyAfterTheLimit) {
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

TEST(Diagnose, LearnedPatienceAppliesToItsSiteOnly) {
  JobScript job(2);
  job.AllReduce({1}, 30);
  job.Wait(15);
  const Job joined = JoinJobs(job.Sample()).at(0);
  ExpectVerdict(Diagnose(joined, {.patience_at_site = {{30, 20 * kSecond}}}).verdict,
                Kind::kHealthy, {});
  ExpectVerdict(Diagnose(joined, {.patience_at_site = {{31, 20 * kSecond}}}).verdict,
                Kind::kMissing, {0});
}

TEST(Diagnose, ARankHeldUpBehindAMatchedCallIsAVictim) {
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

TEST(Diagnose, AnIndependentAbsenceIsAFindingBesideAMismatch) {
  JobScript job(5);
  job.Group("a", {0, 1, 2});
  job.Group("b", {3, 4});
  job.AllReduce({0, 1}, 1, 5, "a");
  job.AllReduce({2}, 1, 6, "a");
  job.AllReduce({3}, 2, 1, "b");
  job.Wait(20);
  const Diagnosis diagnosis = JobScript::DiagnosisOf(job.Sample());
  ExpectVerdict(diagnosis.verdict, Kind::kMismatch, {2});
  ASSERT_EQ(diagnosis.findings.size(), 2U);
  EXPECT_EQ(diagnosis.findings[1].code, Code::kRankMissing);
  EXPECT_EQ(diagnosis.findings[1].ranks, Ranks{4});
}

TEST(Diagnose, AnOldSampleOfAPausedRankIsNotAnAbsence) {
  JobScript job(2, 1);
  job.Train(3);
  job.Wait(15);
  const Process paused = job.Sample().processes[0];
  job.Train(2000);
  Evidence mixed = job.Sample();
  mixed.processes[0] = paused;
  ExpectVerdict(JobScript::DiagnosisOf(mixed).verdict, Kind::kHealthy, {});
}

TEST(Diagnose, ARankThatMadeTheAwaitedCallOneEarlierIsNotCertainlyMissing) {
  for (const bool made_it : {true, false}) {
    JobScript job(2);
    job.Train(3);
    job.AllReduce({0}, 30);
    job.AllReduce({1}, made_it ? 40 : 30);
    job.AllReduce({0}, 40);
    job.Kill({1});
    job.at(1).liveness = Liveness::kExited;
    job.at(1).exit_status = 0;
    // Without a history of sites, one call is too little to show a shift.
    for (const int rank : job.everyone) job.at(rank).memberships[0].collectives.sites = {};
    job.Wait(60);
    ExpectVerdict(job.Judge(), Kind::kMissing, {1});
    EXPECT_EQ(job.Judge().confidence, made_it ? Confidence::kLikely : Confidence::kCertain);
  }
}

TEST(Diagnose, TransfersWithRecordsAndNoCountersRaiseNoAlarm) {
  JobScript job(2);
  job.Train(3);
  for (const int rank : job.everyone) {
    Call transfer = job.at(rank).calls.back();
    transfer.op = rank == 0 ? Op::kSend : Op::kRecv;
    transfer.peer = 1 - rank;
    transfer.index = 1;
    job.at(rank).calls.push_back(transfer);
  }
  ExpectVerdict(job.Judge(), Kind::kHealthy, {});
}

TEST(Diagnose, TwoRanksWithoutAPatternNameNobody) {
  JobScript job(2);
  job.AllReduce({0}, 10, 5);
  job.AllReduce({1}, 10, 6);
  ExpectVerdict(job.Judge(), Kind::kMismatch, {});
  EXPECT_EQ(job.Judge().first_divergence->sides.size(), 2U);
}

TEST(Diagnose, OfTwoRanksTheOneThatMissedAScheduledCallDiverged) {
  JobScript job(2);
  for (int round = 0; round < 3; ++round) {
    job.Train(4);
    job.AllReduce(round < 2 ? job.everyone : Ranks{0}, 40, 7);
  }
  job.AllReduce({1}, 10, 1000);
  ExpectVerdict(job.Judge(), Kind::kMismatch, {1});
}

TEST(Diagnose, TheFirstDeathCountsUnlessThatRankWasWaiting) {
  for (const double waited : {0.01, 600.0}) {
    JobScript job(3);
    job.Train(5);
    job.AllReduce(waited > 1 ? Ranks{0, 1} : Ranks{0, 2}, 10, 1000);
    job.Wait(waited);
    job.Kill({1});
    job.Wait(0.08);
    job.Kill({0, 2});
    ExpectVerdict(job.Judge(), waited > 1 ? Kind::kMissing : Kind::kCrashed, {waited > 1 ? 2 : 1});
  }
}

TEST(Diagnose, RanksKilledWhileWaitingForOneThatLeftAreNotBlamed) {
  JobScript job(3);
  job.Train(5);
  job.Kill({1});
  job.at(1).liveness = Liveness::kExited;
  job.AllReduce({0, 2}, 10, 1000);
  job.Wait(0.05);
  job.Kill({0, 2});
  ExpectVerdict(job.Judge(), Kind::kMissing, {1});
}

TEST(Diagnose, AQuickLauncherDoesNotHideTheDeathOfTheOneAbsentRank) {
  for (const double lead : {0.028, 0.008}) {
    JobScript job(3);
    job.Train(5);
    job.AllReduce({0, 2}, 10, 1000);
    job.at(1).last_alive_error = 27 * kMillisecond;
    job.Kill({1});
    job.Wait(lead);
    job.Kill({0, 2});
    const bool over_a_beat = lead > 0.01;
    ExpectVerdict(job.Judge(), over_a_beat ? Kind::kCrashed : Kind::kHealthy,
                  over_a_beat ? Ranks{1} : Ranks{});
  }
}

TEST(Diagnose, TheFirstHostOutOfACommonPauseDidNotCrashWhenAllAreKilled) {
  JobScript job(2, 1);
  job.Train(5);
  job.Wait(30);
  job.AllReduce({1}, 60);
  job.Wait(0.5);
  job.Kill(job.everyone);
  ExpectVerdict(job.Judge(), Kind::kHealthy, {});
}

TEST(Diagnose, AHostThatTheOthersLongOutlivedCrashedAlthoughAllCallsMatch) {
  JobScript job(3, 1);
  job.Train(5);
  job.Kill({1});
  job.Wait(30);
  job.Kill({0, 2});
  ExpectVerdict(job.Judge(), Kind::kCrashed, {1});
}

TEST(Diagnose, OneHostThatIsSlowToDieDoesNotMakeTheOthersCulprits) {
  for (const int hosts : {2, 3}) {
    JobScript job(hosts, 1);
    job.Train(5);
    job.Kill(Ranks(job.everyone.begin() + 1, job.everyone.end()));
    job.Wait(30);
    job.Kill({0});
    EXPECT_EQ(job.Judge().culprits, Ranks{});
  }
}

TEST(Diagnose, AQueueThatDrainedDoesNotExcuseAnAbsentRankThatWasKilledLater) {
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

TEST(Diagnose, ALoneRankThatRepeatsACallIsTheCulpritAndNotAllTheOthers) {
  JobScript job(4);
  job.Train(6);
  job.AllReduce({2}, 20);
  job.Wait(20);
  ExpectVerdict(job.Judge(), Kind::kMissing, {2});
  EXPECT_EQ(job.Judge().code, Code::kCallExtra);
}

TEST(Diagnose, OfTwoRanksTheOneWhoseScheduledCallCameAStepEarlySkippedThatStep) {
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

TEST(Diagnose, ARankThatAbortsIsTheCauseOfRemoteErrorsOnlyIfItDidSoFirst) {
  for (const int ranks_per_host : {1, 8}) {
    for (const bool aborts_first : {true, false}) {
      JobScript job(3, ranks_per_host);
      job.Train(5);
      job.AllReduce({0, 2}, 10, 1000);
      const auto abort = [&](int rank, Nanos after) {
        job.at(rank).memberships[0].state = CommState::kAborted;
        job.at(rank).memberships[0].ended = job.now + after;
      };
      abort(1, aborts_first ? 0 : 500 * kMillisecond);
      for (const int rank : {0, 2}) {
        job.at(rank).errors.push_back({.time = job.now + kMillisecond, .result = 6});
        abort(rank, 2 * kMillisecond);
      }
      job.Wait(20);
      ExpectVerdict(job.Judge(), aborts_first ? Kind::kMissing : Kind::kEnvironment,
                    aborts_first ? Ranks{1} : Ranks{});
    }
  }
}

TEST(Diagnose, AnOldDetourDoesNotTakeTheBlameForAWrongCount) {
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

TEST(Diagnose, ARankThatFinishedItsQueueAndLeftDoesNotHideAStall) {
  JobScript job(2);
  job.Train(5);
  job.at(0).calls.back().progress = Progress::kStarted;
  job.Wait(0.8);
  job.at(1).gpu_moved = job.at(1).last_alive = job.now;
  job.at(1).liveness = Liveness::kExited;
  job.Wait(60);
  ExpectVerdict(job.Judge(), Kind::kStalled, {});
}

TEST(Diagnose, AJobKilledDuringItsFirstCheckpointHasNoCulprit) {
  JobScript job(3);
  job.Train(5);
  job.AllReduce({1, 2}, 50);
  job.Wait(4);
  job.Kill(job.everyone);
  ExpectVerdict(job.Judge(), Kind::kHealthy, {});
}

TEST(Diagnose, AKillBlamesARankThatOthersRanAheadOfOnlyIfItHadBeenQuickerThere) {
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

TEST(Diagnose, ARankWithItsOwnLineAtAShiftVotesWithThoseItKeepsStepWith) {
  JobScript job(3);
  job.Train(5);
  job.AllReduce({0}, 30);  // The one that saves has its own barrier.
  job.AllReduce({2}, 99);
  job.AllReduce({1, 2}, 40);
  job.AllReduce(job.everyone, 50);
  job.Wait(60);
  const Verdict verdict = job.Judge();
  ExpectVerdict(verdict, Kind::kMismatch, {2});
  EXPECT_EQ(verdict.code, Code::kCallExtra);
}

TEST(Diagnose, AHostThatCameOutOfAPauseJustBeforeAllWereKilledDidNotCrash) {
  JobScript job(2, 1);
  job.Train(5);
  job.AllReduce({0}, 30);
  job.AllReduce({0}, 40);
  job.Wait(12);
  job.AllReduce({1}, 30);
  job.Wait(0.4);
  job.Kill(job.everyone);
  ExpectVerdict(job.Judge(), Kind::kHealthy, {});
}

TEST(Diagnose, ARankThatFinishedNormallyDidNotGiveUpOnOneSampledEarlier) {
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

TEST(Diagnose, AnUnevenKillOfTheWholeJobHasNoCulprit) {
  JobScript job(4);
  job.Train(5);
  job.Kill({0, 2});
  job.Wait(0.04);
  job.Kill({1, 3});
  ExpectVerdict(job.Judge(), Kind::kHealthy, {});
}

TEST(Diagnose, AStallBeforeTheFirstDeathStaysAStall) {
  JobScript job(3);
  job.Train(5);
  job.at(1).memberships[0].polls_began = job.now;
  job.Wait(30);
  job.Kill({0});
  job.Wait(0.1);
  job.at(1).memberships[0].last_poll = job.now;
  job.Kill({1, 2});
  ExpectVerdict(job.Judge(), Kind::kStalled, {});
}

TEST(Diagnose, WorkThatFinishedLongAgoDoesNotExcuseAnAbsentRank) {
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

TEST(Diagnose, ASynchronisingHostIsStalledOnlyIfItsLastCallMayBeUnfinished) {
  JobScript job(2);
  job.Train(2);
  job.Wait(20);
  job.at(0).inspection = {.in_cuda_synchronize = true};
  ExpectVerdict(job.Judge(), Kind::kStalled, {});
  for (const int rank : job.everyone) job.at(rank).memberships[0].collectives.completed = 4;
  ExpectVerdict(job.Judge(), Kind::kIdle, {});
}

TEST(Diagnose, ARootThatRotatesBetweenTwoLinesIsNoShift) {
  JobScript job(2);
  for (const int root : job.everyone) {
    job.AllReduce({root}, 1);
    job.AllReduce({1 - root}, 2);
    for (Process& process : job.evidence.processes) {
      for (Call* call : {&process.calls.back(),
                         &process.memberships[0].collectives.arguments.departures.back().call}) {
        call->op = Op::kBroadcast;
        call->peer = root;
      }
    }
  }
  EXPECT_THAT(JobScript::DiagnosisOf(job.Sample()).findings, ::testing::IsEmpty());
}

TEST(Diagnose, ARankThatFailsOfItsOwnMistakeIsNotExcusedByItsVictimsErrors) {
  JobScript job(2);
  job.Train(2);
  job.at(1).errors.push_back({.time = job.now, .result = 4});
  job.Kill({1});
  job.AllReduce({0}, 10, 1000);
  job.at(0).errors.push_back({.time = job.now, .result = 6});
  job.Wait(20);
  ExpectVerdict(job.Judge(), Kind::kCrashed, {1});
}

TEST(Diagnose, AnErrorInTeardownDoesNotFailAJobThatEndedCleanly) {
  JobScript job(1);
  job.Train(2);
  job.Wait(20);
  job.at(0).errors.push_back({.time = job.now, .result = 1, .op = Op::kDestroy});
  job.Kill({0});
  job.at(0).liveness = Liveness::kExited;
  ExpectVerdict(job.Judge(), Kind::kHealthy, {});
}

TEST(Diagnose, RanksOfASmallerUnseenHostAreNotBlamedForNotJoining) {
  JobScript job(12);
  job.evidence.processes.resize(8);
  for (Process& process : job.evidence.processes)
    process.memberships[0].state = CommState::kCreating;
  job.Wait(20);
  ExpectVerdict(job.Judge(), Kind::kInit, {});
}

TEST(Diagnose, ALoneNodeBlamesNoRankThatMayWaitForAnotherNode) {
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
  EXPECT_THAT(lone.gaps, ::testing::Contains(HasSubstr("recording 2 of 4 ranks")));
}

}  // namespace
}  // namespace ncclspy
