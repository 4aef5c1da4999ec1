#include <gmock/gmock.h>

#include "tests/collector/analysis/job_script.h"

namespace ncclspy {
namespace {

using ::testing::Contains;
using ::testing::HasSubstr;

// The others have been waiting for rank 1, at line 10, for this long.
JobScript HungFor(double seconds, int ranks_per_host = 8) {
  JobScript job(4, ranks_per_host);
  job.Train(5);
  job.AllReduce({0, 2, 3}, 10, 1000);
  job.Wait(seconds);
  return job;
}

JobScript AbsentRankDiesFirst(double hung_for, double lead) {
  JobScript job = HungFor(hung_for);
  job.Kill({1});
  job.Wait(lead);
  job.Kill({0, 2, 3});
  return job;
}

TEST(KilledHangs, TheOrderOfTheKillDoesNotChangeTheVerdict) {
  for (const int per_host : {1, 2, 4}) {
    for (const double gap : {0.001, 0.02, 0.4, 15.0}) {
      Ranks order{0, 1, 2, 3};
      do {
        SCOPED_TRACE(testing::Message() << per_host << " per host, " << gap << " s apart, "
                                        << testing::PrintToString(order));
        JobScript job = HungFor(60, per_host);
        for (const int rank : order) {
          job.Kill({rank});
          job.Wait(gap);
        }
        ExpectVerdict(job.Judge(), Kind::kMissing, {1});
      } while (std::ranges::next_permutation(order).found);
    }
  }
}

TEST(KilledHangs, TheEarlyDeathIsStillTold) {
  const Diagnosis diagnosis = JobScript::DiagnosisOf(AbsentRankDiesFirst(60, 0.1).Sample());
  ASSERT_EQ(diagnosis.findings.size(), 2U);
  EXPECT_EQ(diagnosis.findings[0].code, Code::kRankMissing);
  EXPECT_EQ(diagnosis.findings[1].code, Code::kRankCrashed);
  EXPECT_EQ(diagnosis.findings[1].severity, Severity::kWarning);
  EXPECT_EQ(diagnosis.findings[1].ranks, Ranks{1});
}

TEST(KilledHangs, ADeathBeforeTheWaitIsAFaultIsACrash) {
  ExpectVerdict(AbsentRankDiesFirst(9, 2).Judge(), Kind::kCrashed, {1});
  const Job checkpoint = JoinJobs(AbsentRankDiesFirst(60, 0.1).Sample()).at(0);
  ExpectVerdict(Diagnose(checkpoint, {.patience_at_site = {{10, 100 * kSecond}}}).verdict,
                Kind::kCrashed, {1});
}

TEST(KilledHangs, ADeathThatTheJobLongOutlivedIsACrashAfterAWait) {
  const Verdict verdict = AbsentRankDiesFirst(30, 600).Judge();
  ExpectVerdict(verdict, Kind::kCrashed, {1});
  EXPECT_THAT(verdict.reasons, Contains(HasSubstr("had waited 30")));

  JobScript running = HungFor(60);
  running.Kill({1});
  running.Wait(2);
  ExpectVerdict(running.Judge(), Kind::kCrashed, {1});
}

TEST(KilledHangs, AnExitWithAnErrorIsACrash) {
  JobScript job = AbsentRankDiesFirst(60, 0.1);
  job.at(1).liveness = Liveness::kExited;
  job.at(1).exit_status = 1;
  ExpectVerdict(job.Judge(), Kind::kCrashed, {1});
}

TEST(KilledHangs, ADeathThatTheHostOrTheLauncherReportsIsACrash) {
  const std::pair<Event, Kind> reports[] = {
      {{.code = Code::kCgroupOomKill}, Kind::kCrashed},
      {{.code = Code::kRankCrashed, .ranks = {1}}, Kind::kCrashed},
      {{.code = Code::kRankCrashed, .ranks = {2}}, Kind::kMissing},
      {{.code = Code::kJobKilled, .ranks = {1}}, Kind::kMissing},
  };
  for (auto [event, kind] : reports) {
    JobScript job = AbsentRankDiesFirst(60, 0.1);
    event.role = Role::kDeath;
    event.severity = Severity::kError;
    job.evidence.events.push_back(event);
    ExpectVerdict(job.Judge(), kind, {1});
  }
}

}  // namespace
}  // namespace ncclspy
