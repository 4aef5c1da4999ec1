#include <gtest/gtest.h>

#include "tests/collector/analysis/job_script.h"

namespace ncclspy {
namespace {

// As the reader gives a process whose heartbeat recently broke off for this long.
void NotePause(JobScript& job, const Ranks& ranks, double seconds) {
  for (const int rank : ranks)
    job.at(rank).longest_pause = job.at(rank).last_alive_error = FromSeconds(seconds);
}

// Rank 1 dies without issuing a call, and a launcher without the preload stops the others 60 ms
// later.
JobScript QuickCrashAfterPauseOf(const Ranks& paused) {
  JobScript job(3);
  job.Train(5);
  job.AllReduce({0, 2}, 10, 1000);
  job.Kill({1});
  job.Wait(0.06);
  job.Kill({0, 2});
  NotePause(job, paused, 0.3);
  return job;
}

TEST(Pauses, ARankThatFallsSilentByItselfIsNotBlamedForASilence) {
  for (const Ranks& paused : {Ranks{1}, Ranks{0, 1, 2}}) {
    const Verdict verdict = QuickCrashAfterPauseOf(paused).Judge();
    ExpectVerdict(verdict, Kind::kHealthy, {});
    EXPECT_EQ(verdict.confidence, Confidence::kLikely);
    EXPECT_NE(verdict.next_step.find("log"), std::string::npos);
  }
}

TEST(Pauses, AShortLeadIsNotCertain) {
  for (const double lead : {0.5, 2.0}) {
    JobScript job(3);
    job.Train(5);
    job.Kill({1});
    job.AllReduce({0, 2}, 10, 1000);
    job.Wait(lead);
    job.Kill({0, 2});
    NotePause(job, {0}, 0.1);
    ExpectVerdict(job.Judge(), Kind::kCrashed, {1});
    EXPECT_EQ(job.Judge().confidence, lead < 1 ? Confidence::kLikely : Confidence::kCertain);
  }
}

TEST(Pauses, TheLogOrdersDeathsOnlyWhereHeartbeatsCannot) {
  for (const bool late : {true, false}) {
    JobScript job(3);
    job.Train(5);
    job.Kill(job.everyone);
    NotePause(job, {1}, late ? 0.3 : 0.01);
    job.evidence.events.push_back({.code = Code::kRankCrashed,
                                   .role = Role::kDeath,
                                   .severity = Severity::kError,
                                   .text = "rank 1 ended with SIGKILL",
                                   .ranks = {1},
                                   .file = "job.log",
                                   .line = 9});
    const Diagnosis diagnosis = JobScript::DiagnosisOf(job.Sample());
    ExpectVerdict(diagnosis.verdict, late ? Kind::kCrashed : Kind::kHealthy,
                  late ? Ranks{1} : Ranks{});
    EXPECT_EQ(std::ranges::count(diagnosis.findings, Code::kJobKilled, &Finding::code),
              late ? 0 : 1);
  }
}

TEST(Pauses, NobodyIsBlamedWhicheverRanksOfASuspendedJobRunAgainBeforeTheKill) {
  for (const int per_host : {1, 2, 4}) {
    for (const double idle : {0.0, 40.0}) {
      for (int resumed = 0; resumed < 16; ++resumed) {
        SCOPED_TRACE(::testing::Message() << per_host << " " << idle << " " << resumed);
        JobScript job(4, per_host);
        job.Train(5);
        if (idle == 0) job.AllReduce({0, 2, 3}, 10, 1000);
        job.Wait(idle);
        job.Kill(job.everyone);
        job.Wait(60);
        for (const int rank : job.everyone) {
          if ((resumed >> rank & 1) == 0) continue;
          job.Kill({rank});
          NotePause(job, {rank}, 59.98);
        }
        ExpectVerdict(job.Judge(), idle == 0 ? Kind::kHealthy : Kind::kIdle, {});
      }
    }
  }
}

TEST(Pauses, ARankWhoseHandlerExitsOnResumingDidNotCrash) {
  JobScript job(3);
  job.Train(5);
  job.Wait(60);
  job.Kill({0, 2});
  NotePause(job, {0, 2}, 60);
  job.Wait(0.5);
  job.Kill({1});
  job.at(1).liveness = Liveness::kExited;
  job.at(1).exit_status = 143;
  job.at(1).longest_pause = 60 * kSecond;
  EXPECT_EQ(job.Judge().culprits, Ranks{});
}

// Rank 1 is a call behind for `waited` seconds, and then the `stopped` ranks stop for a minute.
Verdict JudgeWhileStopped(const Ranks& stopped, double waited) {
  JobScript job(3);
  job.Train(5);
  job.AllReduce({0, 2}, 10, 1000);
  job.Wait(waited);
  const Nanos last_beat = job.now;
  job.Wait(60);
  Evidence sample = job.Sample();
  for (const int rank : stopped) sample.processes[rank].last_alive = last_beat;
  return JobScript::DiagnosisOf(sample).verdict;
}

TEST(Pauses, ASuspendedJobIsIdleUnlessItHungBefore) {
  ExpectVerdict(JudgeWhileStopped({0, 1, 2}, 0), Kind::kIdle, {});
  ExpectVerdict(JudgeWhileStopped({0, 1, 2}, 30), Kind::kMissing, {1});
}

TEST(Pauses, ARankThatIsStoppedAloneIsMissing) {
  ExpectVerdict(JudgeWhileStopped({1}, 0), Kind::kMissing, {1});
}

TEST(Pauses, ItIsStillMissingAfterTheOthersDiedWaiting) {
  JobScript job(3);
  job.Train(5);
  const Nanos last_beat = job.now;
  job.AllReduce({0, 2}, 10, 1000);
  job.Wait(20);
  job.Kill({0, 2});
  job.Wait(600);
  Evidence sample = job.Sample();
  sample.processes[1].last_alive = last_beat;
  ExpectVerdict(JobScript::DiagnosisOf(sample).verdict, Kind::kMissing, {1});
}

TEST(Pauses, ACrashWellBeforeASuspensionStillCounts) {
  JobScript job(3);
  job.Train(5);
  job.Kill({1});
  job.AllReduce({0, 2}, 10, 1000);
  job.Wait(5 + 60);
  job.Kill({0, 2});
  NotePause(job, {0, 2}, 60);
  ExpectVerdict(job.Judge(), Kind::kCrashed, {1});
}

}  // namespace
}  // namespace ncclspy
