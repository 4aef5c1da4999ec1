#include "collector/operate/collect.h"

#include <gmock/gmock.h>

#include "collector/sources/snapshot/snapshot.h"
#include "tests/collector/analysis/job_script.h"

namespace ncclspy {
namespace {

// The `number`th start of two ranks at one address, all ended.
Evidence EndedStart(int number, int restart_count, bool fails) {
  JobScript job(2);
  job.now += number * 100 * kSecond;
  for (Process& process : job.evidence.processes) {
    process.pid += 10 * number;
    process.started = job.now;
    process.launch.restart_count = process.launch.agent_restarts = restart_count;
  }
  job.Train(5);
  if (fails) {
    job.AllReduce({0}, 10, 1000);
    job.AllReduce({1}, 30, 7);
  }
  job.Kill(job.everyone);
  return job.Sample();
}

int FirstPidOfReported(std::vector<Evidence> starts) {
  Evidence all;
  for (Evidence& start : starts) all.Append(std::move(start));
  return ChooseJobs(DiagnoseJobs(std::move(all), {}), {})->reported.at(0).job.processes.at(0).pid;
}

TEST(ChooseJobs, TakesTheLatestFailedAttemptAlthoughItsCountRepeats) {
  EXPECT_EQ(
      FirstPidOfReported({EndedStart(0, 0, true), EndedStart(1, 1, true), EndedStart(2, 1, false)}),
      110);
}

TEST(ChooseJobs, TakesNoAttemptOfAnEarlierRun) {
  EXPECT_EQ(FirstPidOfReported(
                {EndedStart(0, 1, true), EndedStart(1, 0, false), EndedStart(2, 1, false)}),
            120);
}

TEST(DiagnoseJobs, KeepsASnapshotsEventsWithItsJobAlthoughTheyNameNone) {
  Evidence first = EndedStart(0, 0, true);
  first.events = {{.code = Code::kPythonException}};
  const std::string both = EncodeSnapshot(first) + EncodeSnapshot(EndedStart(1, 0, false));
  const std::vector<DiagnosedJob> jobs = DiagnoseJobs(DecodeSnapshots(both, "saved"), {});
  EXPECT_THAT(jobs.at(0).job.events, ::testing::IsEmpty());
  EXPECT_EQ(jobs.at(1).job.events.size(), 1U);
}

}  // namespace
}  // namespace ncclspy
