#include <gmock/gmock.h>

#include "tests/collector/analysis/job_script.h"

namespace ncclspy {
namespace {

TEST(Stalls, ARankThatFinishedItsQueueAndLeftDoesNotHideAStall) {
  JobScript job(2);
  job.Train(5);
  job.at(0).calls.back().progress = Progress::kStarted;
  job.Wait(0.8);
  job.at(1).gpu_moved = job.at(1).last_alive = job.now;
  job.at(1).liveness = Liveness::kExited;
  job.Wait(60);
  ExpectVerdict(job.Judge(), Kind::kStalled, {});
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
