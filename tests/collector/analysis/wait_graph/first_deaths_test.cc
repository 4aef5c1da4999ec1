#include <gmock/gmock.h>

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

TEST(FirstDeaths, AQuickLauncherDoesNotHideTheDeathOfTheOneAbsentRank) {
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
