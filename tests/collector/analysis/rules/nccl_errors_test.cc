#include <gmock/gmock.h>

#include "tests/collector/analysis/job_script.h"

namespace ncclspy {
namespace {

TEST(NcclErrors, ARankThatAbortsIsTheCauseOfRemoteErrorsOnlyIfItDidSoFirst) {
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

TEST(NcclErrors, ARankThatFailsOfItsOwnMistakeIsNotExcusedByItsVictimsErrors) {
  JobScript job(2);
  job.Train(2);
  job.at(1).errors.push_back({.time = job.now, .result = 4});
  job.Kill({1});
  job.AllReduce({0}, 10, 1000);
  job.at(0).errors.push_back({.time = job.now, .result = 6});
  job.Wait(20);
  ExpectVerdict(job.Judge(), Kind::kCrashed, {1});
}

TEST(NcclErrors, AnErrorInTeardownDoesNotFailAJobThatEndedCleanly) {
  JobScript job(1);
  job.Train(2);
  job.Wait(20);
  job.at(0).errors.push_back({.time = job.now, .result = 1, .op = Op::kDestroy});
  job.Kill({0});
  job.at(0).liveness = Liveness::kExited;
  ExpectVerdict(job.Judge(), Kind::kHealthy, {});
}

}  // namespace
}  // namespace ncclspy
