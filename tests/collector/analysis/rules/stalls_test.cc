#include <gmock/gmock.h>

#include "tests/collector/analysis/job_script.h"

namespace ncclspy {
namespace {

TEST(Stalls, ARankThatFinishedItsQueueAndLeftDoesNotHideAStall) {
  JobScript job(2);
  job.Train(5);
  job.at(0).calls.Edit().back().progress = Progress::kStarted;
  job.Wait(0.8);
  job.at(1).gpu_moved = job.at(1).last_alive = job.now;
  job.at(1).liveness = Liveness::kExited;
  job.Wait(60);
  ExpectVerdict(job.Judge(), Kind::kStalled, {});
}

TEST(Stalls, TheReportSaysWhoFinishedWhoDidNotAndOfWhomThatIsNotKnown) {
  JobScript job(4);
  job.Train(5);
  job.at(0).calls.Edit().back().progress = job.at(3).calls.Edit().back().progress =
      Progress::kStarted;
  job.at(1).calls.Edit().back().progress = Progress::kDone;
  job.at(1).memberships[0].collectives.completed = 10;
  job.Wait(60);
  const Diagnosis diagnosis = JobScript::DiagnosisOf(job.Sample());
  EXPECT_THAT(diagnosis.verdict.summary,
              testing::HasSubstr("not finished on ranks 0, 3, though it has on rank 1"));
  std::vector<std::pair<Ranks, std::string>> sides;
  for (const Side& side : diagnosis.verdict.first_divergence.value_or(Divergence{}).sides)
    sides.emplace_back(side.ranks, side.note);
  EXPECT_EQ(sides,
            (decltype(sides){
                {{0, 3}, "not finished"}, {{1}, "finished"}, {{2}, "not known to have finished"}}));
  EXPECT_THAT(diagnosis.timeline.value_or(Timeline{}).columns,
              testing::ElementsAre(Ranks{0, 3}, Ranks{1}, Ranks{2}));
}

TEST(Stalls, AStallBeforeTheFirstDeathStaysAStall) {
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

TEST(Stalls, ASynchronisingHostIsStalledOnlyIfItsLastCallMayBeUnfinished) {
  JobScript job(2);
  job.Train(2);
  job.Wait(20);
  job.at(0).inspection = {.in_cuda_synchronize = true};
  ExpectVerdict(job.Judge(), Kind::kStalled, {});
  for (const int rank : job.everyone) job.at(rank).memberships[0].collectives.completed = 4;
  ExpectVerdict(job.Judge(), Kind::kIdle, {});
}

}  // namespace
}  // namespace ncclspy
