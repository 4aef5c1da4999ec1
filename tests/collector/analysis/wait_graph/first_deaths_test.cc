#include <gmock/gmock.h>

#include "collector/model/wording.h"
#include "tests/collector/analysis/job_script.h"

namespace ncclspy {
namespace {

TEST(FirstDeaths, TheFirstDeathCountsUnlessThatRankWasWaiting) {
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

TEST(FirstDeaths, AnAbsentRankIsNotCertainIfAnotherDiedAtTheSameMoment) {
  for (const Ranks& first : {Ranks{0}, Ranks{0, 1}}) {
    JobScript job(3);
    job.Train(5);
    job.AllReduce({1, 2}, 10, 1000);
    job.Kill(first);
    job.Wait(30);
    ExpectVerdict(job.Judge(), Kind::kCrashed, {0});
    EXPECT_EQ(job.Judge().confidence,
              first.size() == 1 ? Confidence::kCertain : Confidence::kLikely);
  }
}

TEST(FirstDeaths, RanksKilledWhileWaitingForOneThatLeftAreNotBlamed) {
  JobScript job(3);
  job.Train(5);
  job.Kill({1});
  job.at(1).liveness = Liveness::kExited;
  job.AllReduce({0, 2}, 10, 1000);
  job.Wait(0.05);
  job.Kill({0, 2});
  ExpectVerdict(job.Judge(), Kind::kMissing, {1});
}

// Heartbeats are so late that those of the stopped ranks ended first.
JobScript StoppedAfterDeathOfRank1(int signal) {
  JobScript job(3);
  job.Train(5);
  job.Kill({1}, signal);
  job.Wait(0.002);
  job.Stop({0, 2}, true);
  for (const int rank : {0, 2})
    job.at(rank).last_alive -= (signal == SIGSEGV ? 400 : 20) * kMillisecond;
  for (Process& process : job.evidence.processes) process.last_alive_error = 300 * kMillisecond;
  return job;
}

TEST(FirstDeaths, TheLaunchersRecordOutweighsHeartbeats) {
  for (const int signal : {SIGSEGV, SIGABRT, SIGKILL}) {
    const Verdict verdict = StoppedAfterDeathOfRank1(signal).Judge();
    ExpectVerdict(verdict, Kind::kCrashed, {1});
    EXPECT_THAT(verdict.summary, ::testing::HasSubstr(SignalName(signal)));
    EXPECT_EQ(verdict.confidence, signal == SIGKILL ? Confidence::kLikely : Confidence::kCertain);
  }
}

TEST(FirstDeaths, ALauncherThatReactsToAKillOfTheWholeJobNamesNobody) {
  ExpectVerdict(StoppedAfterDeathOfRank1(SIGTERM).Judge(), Kind::kHealthy, {});
  for (const int end_of_others : {0, SIGKILL}) {
    JobScript job = StoppedAfterDeathOfRank1(SIGKILL);
    job.at(0).fatal_signal = job.at(2).fatal_signal = end_of_others;
    ExpectVerdict(job.Judge(), Kind::kHealthy, {});
  }
}

TEST(FirstDeaths, RanksThatALauncherStopsOneByOneDidNotCrash) {
  JobScript job(3);
  job.Train(5);
  for (const int rank : job.everyone) {
    job.Stop({rank}, rank > 0);
    job.Wait(2);
  }
  EXPECT_EQ(job.Judge().culprits, Ranks{});
}

JobScript CheckpointWriters(int per_host = 8) {
  JobScript job(3, per_host);
  job.Group("gloo", job.everyone, Backend::kGloo);
  for (int i = 0; i < 5; ++i) job.GlooAllReduce(job.everyone, 30);
  job.Wait(0.5);
  return job;
}

TEST(FirstDeaths, DaemonsThatTheirParentsStopInTurnDidNotCrash) {
  for (const int per_host : {1, 2, 8}) {
    for (const double pause : {0.15, 3.0, 300.0}) {
      for (const Ranks& order : {Ranks{0, 1, 2}, Ranks{2, 1, 0}}) {
        JobScript job = CheckpointWriters(per_host);
        for (const int rank : order) {
          job.StopByOwnParents({rank});
          job.Wait(pause);
          const Verdict verdict = job.Judge();
          EXPECT_FALSE(IsFault(verdict.kind)) << verdict.summary;
          EXPECT_THAT(verdict.summary, ::testing::Not(::testing::HasSubstr("is moving")));
        }
        EXPECT_EQ(JobScript::DiagnosisOf(job.Sample()).findings.at(0).message,
                  "Ranks 0-2 were stopped by their parent processes.");
      }
    }
  }
}

TEST(FirstDeaths, ADaemonThatIsStoppedWhileTheOthersExitByThemselvesDidNotCrash) {
  JobScript job = CheckpointWriters();
  job.StopByOwnParents({1});
  job.Wait(2);
  job.Kill({0, 2});
  for (const int rank : {0, 2}) job.at(rank).liveness = Liveness::kExited;
  ExpectVerdict(job.Judge(), Kind::kHealthy, {});
}

TEST(FirstDeaths, ARankThatItsParentStoppedIsNamedOnceTheOthersNeedIt) {
  for (const int per_host : {1, 8}) {
    JobScript job = CheckpointWriters(per_host);
    job.StopByOwnParents({1});
    job.GlooAllReduce({0, 2}, 30);
    job.Wait(30);
    ExpectVerdict(job.Judge(), Kind::kCrashed, {1});
    EXPECT_THAT(job.Judge().reasons,
                ::testing::Contains("The SIGTERM came from the parent, process 51."));
    job.StopByOwnParents({0, 2});
    ExpectVerdict(job.Judge(), Kind::kCrashed, {1});
  }
}

TEST(FirstDeaths, ARankThatItsParentStoppedIsNamedIfTheOthersMayBeStuckInItsLastCall) {
  for (const int per_host : {1, 8}) {
    for (const double outlived_by : {2.0, 30.0}) {
      JobScript job(3, per_host);
      job.Train(5);
      job.StopByOwnParents({1});
      job.Wait(outlived_by);
      const Ranks culprits = outlived_by > 10 ? Ranks{1} : Ranks{};
      EXPECT_EQ(job.Judge().culprits, culprits);
      job.StopByOwnParents({0, 2});
      EXPECT_EQ(job.Judge().culprits, culprits);
    }
  }
}

TEST(FirstDeaths, ASignalFromAnyoneButTheParentIsNoShutdown) {
  JobScript job = CheckpointWriters();
  job.Stop({1}, false);
  job.Wait(2);
  job.StopByOwnParents({0, 2});
  ExpectVerdict(job.Judge(), Kind::kCrashed, {1});
}

TEST(FirstDeaths, ARankThatRunsOutOfMemoryInAShortWaitCrashedAndNotTheOneItAwaited) {
  JobScript job(3);
  job.Train(5);
  job.AllReduce({1, 2}, 30);
  job.Wait(4);
  job.Kill({1}, SIGKILL);
  job.at(1).out_of_memory = true;
  job.Stop({0, 2}, true);
  ExpectVerdict(job.Judge(), Kind::kCrashed, {1});
  EXPECT_THAT(job.Judge().summary, ::testing::HasSubstr("lack of memory"));
}

TEST(FirstDeaths, RanksThatAllRanOutOfMemoryFailedTogether) {
  JobScript job(3);
  job.Train(5);
  job.Kill(job.everyone, SIGKILL);
  for (Process& process : job.evidence.processes) process.out_of_memory = true;
  ExpectVerdict(job.Judge(), Kind::kCrashed, {});
}

TEST(FirstDeaths, AFailureBeginsWithItsExceptionHoweverSlowlyTheRankThenEnds) {
  JobScript job(3);
  job.Train(5);
  job.Raise({2}, "ValueError");
  job.Wait(0.3);
  job.Kill({0});
  job.at(0).liveness = Liveness::kExited;
  job.at(0).exit_status = 1;
  job.Wait(0.1);
  job.Stop({1, 2}, true);
  ExpectVerdict(job.Judge(), Kind::kCrashed, {2});
}

TEST(FirstDeaths, OneExceptionOnEveryRankNamesNoneOfThem) {
  JobScript job(3);
  job.Train(5);
  for (const int rank : job.everyone) {
    job.Raise({rank}, "KeyError");
    job.Wait(0.2);
  }
  job.Kill({0});
  job.at(0).liveness = Liveness::kExited;
  job.at(0).exit_status = 1;
  job.Stop({1, 2}, true);
  ExpectVerdict(job.Judge(), Kind::kCrashed, {});
  EXPECT_EQ(job.Judge().raised->ranks, job.everyone);
}

TEST(FirstDeaths, ARankWithoutASegmentIsNamedOnlyIfItAloneCanHaveFailed) {
  for (const Ranks& unseen : {Ranks{1}, Ranks{2, 1}}) {
    JobScript job(4);
    job.Stop(job.everyone, true);
    for (const int rank : unseen)
      job.evidence.processes.erase(job.evidence.processes.begin() + rank);
    ExpectVerdict(job.Judge(), Kind::kCrashed, unseen.size() == 1 ? unseen : Ranks{});
  }
}

TEST(FirstDeaths, TheFirstHostOutOfACommonPauseDidNotCrashWhenAllAreKilled) {
  JobScript job(2, 1);
  job.Train(5);
  job.Wait(30);
  job.AllReduce({1}, 60);
  job.Wait(0.5);
  job.Kill(job.everyone);
  ExpectVerdict(job.Judge(), Kind::kHealthy, {});
}

TEST(FirstDeaths, AHostThatTheOthersLongOutlivedCrashedAlthoughAllCallsMatch) {
  JobScript job(3, 1);
  job.Train(5);
  job.Kill({1});
  job.Wait(30);
  job.Kill({0, 2});
  ExpectVerdict(job.Judge(), Kind::kCrashed, {1});
}

TEST(FirstDeaths, OneHostThatIsSlowToDieDoesNotMakeTheOthersCulprits) {
  for (const int hosts : {2, 3}) {
    JobScript job(hosts, 1);
    job.Train(5);
    job.Kill(Ranks(job.everyone.begin() + 1, job.everyone.end()));
    job.Wait(30);
    job.Kill({0});
    EXPECT_EQ(job.Judge().culprits, Ranks{});
  }
}

TEST(FirstDeaths, AHostThatCameOutOfAPauseJustBeforeAllWereKilledDidNotCrash) {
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

TEST(FirstDeaths, AnUnevenKillOfTheWholeJobHasNoCulprit) {
  JobScript job(4);
  job.Train(5);
  job.Kill({0, 2});
  job.Wait(0.04);
  job.Kill({1, 3});
  ExpectVerdict(job.Judge(), Kind::kHealthy, {});
}

}  // namespace
}  // namespace ncclspy
