#include <gmock/gmock.h>

#include "tests/collector/analysis/job_script.h"

namespace ncclspy {
namespace {

// What Flight Recorder would hold of the rank now, if its first `done` works have finished.
Process DumpOf(JobScript& job, int rank, uint64_t done) {
  const Process& recorded = job.at(rank);
  Process dump{.launch = {.torch = recorded.launch.torch},
               .sampled = job.now,
               .calls = recorded.calls,
               .stacks = recorded.stacks};
  for (Call& call : dump.calls.Edit()) {
    call.entered -= 5000;
    call.thread = call.stream = 0;
    call.progress = call.index <= done ? Progress::kDone : Progress::kUnfinished;
  }
  dump.started = dump.calls[0].entered;
  dump.memberships = {{.id = "pg:0",
                       .size = recorded.launch.torch.world_size,
                       .rank = rank,
                       .collectives = {.issued = dump.calls.size(),
                                       .completed = std::min<uint64_t>(done, dump.calls.size())}}};
  SetSource(dump, Source::kFlightRecorder);
  return dump;
}

// The segments of the first ranks, and the dumps of all.
Evidence WithDumps(JobScript& job, size_t segments, uint64_t done) {
  Evidence evidence = job.Sample();
  evidence.processes.resize(segments);
  for (const int rank : job.everyone) evidence.processes.push_back(DumpOf(job, rank, done));
  return evidence;
}

JobScript HungOn(int absent) {
  JobScript job(4, 2);
  job.Train(3);
  Ranks others = job.everyone;
  std::erase(others, absent);
  job.AllReduce(others, 10, 1000);
  job.Wait(60);
  return job;
}

TEST(MergedSources, DumpsNameARankWhoseNodeLeftNoSegment) {
  JobScript job = HungOn(3);
  const Diagnosis diagnosis = JobScript::DiagnosisOf(WithDumps(job, 2, 6));
  ExpectVerdict(diagnosis.verdict, Kind::kMissing, {3});
  EXPECT_THAT(diagnosis.gaps,
              ::testing::Contains(::testing::HasSubstr("On ranks 2-3, no segment")));
}

TEST(MergedSources, ARecordedCulpritKeepsItsHost) {
  JobScript job = HungOn(1);
  const Diagnosis diagnosis = JobScript::DiagnosisOf(WithDumps(job, 2, 6));
  ExpectVerdict(diagnosis.verdict, Kind::kMissing, {1});
  EXPECT_THAT(diagnosis.suspect_hosts, ::testing::ElementsAre("host0"));
}

TEST(MergedSources, DumpsShowWhichRecordedCallsFinished) {
  JobScript job = HungOn(3);
  EXPECT_EQ(job.Judge().confidence, Confidence::kLikely);
  EXPECT_EQ(JobScript::DiagnosisOf(WithDumps(job, 4, 6)).verdict.confidence, Confidence::kCertain);

  JobScript stalled(4, 2);
  stalled.Train(3);
  stalled.Wait(60);
  ExpectVerdict(stalled.Judge(), Kind::kIdle, {});
  ExpectVerdict(JobScript::DiagnosisOf(WithDumps(stalled, 4, 5)).verdict, Kind::kStalled, {});
}

TEST(MergedSources, DumpsThatTheJobHasOutrunBlameNobody) {
  JobScript job = HungOn(3);
  const std::vector<Process> dumps = WithDumps(job, 0, 6).processes;
  job.AllReduce({3}, 10, 1000);
  job.Train(2);
  Evidence evidence = job.Sample();
  evidence.processes.resize(2);
  evidence.Append({.processes = dumps});
  const Diagnosis diagnosis = JobScript::DiagnosisOf(evidence);
  ExpectVerdict(diagnosis.verdict, Kind::kHealthy, {});
  EXPECT_THAT(diagnosis.gaps, ::testing::Contains(::testing::HasSubstr("went on after its dumps")));
}

TEST(MergedSources, CallsOnGlooDoNotOutrunADumpOfNccls) {
  JobScript job = HungOn(3);
  Evidence evidence = WithDumps(job, 2, 6);
  Process& process = evidence.processes[0];
  process.calls.Edit().push_back({.index = 1,
                                  .entered = process.calls.back().entered + kMillisecond,
                                  .membership = static_cast<uint16_t>(process.memberships.size()),
                                  .op = Op::kBarrier,
                                  .progress = Progress::kDone});
  process.memberships.push_back({.id = "gloo",
                                 .size = 1,
                                 .rank = 0,
                                 .collectives = {1, false, 1},
                                 .backend = Backend::kGloo});
  ExpectVerdict(JobScript::DiagnosisOf(evidence).verdict, Kind::kMissing, {3});
}

TEST(MergedSources, TheCulpritsSegmentTimesAWaitThatOnlyDumpsShow) {
  JobScript job = HungOn(0);
  ExpectVerdict(JobScript::DiagnosisOf(WithDumps(job, 1, 6)).verdict, Kind::kMissing, {0});
}

TEST(MergedSources, OutdatedDumpsStillShowAMismatch) {
  JobScript job(4, 2);
  job.Train(3);
  job.AllReduce({0, 1, 3}, 10, 1000);
  job.AllReduce({2}, 10, 999);
  const std::vector<Process> dumps = WithDumps(job, 0, 6).processes;
  job.AllReduce(job.everyone, 20);
  Evidence evidence = job.Sample();
  evidence.processes.resize(2);
  evidence.Append({.processes = dumps});
  ExpectVerdict(JobScript::DiagnosisOf(evidence).verdict, Kind::kMismatch, {2});
}

TEST(MergedSources, OtherRanksSegmentsShowThatADumpIsOutdated) {
  JobScript job(4, 2);
  job.Train(3);
  Evidence evidence{.processes = {DumpOf(job, 2, 5), DumpOf(job, 3, 5)}};
  job.Wait(5);
  job.Train(3);
  Evidence recorded = job.Sample();
  recorded.processes.resize(2);
  evidence.Append(std::move(recorded));
  ExpectVerdict(JobScript::DiagnosisOf(evidence).verdict, Kind::kHealthy, {});
}

TEST(MergedSources, ADumpThatIsOlderThanTheOthersIsNoFailedGpu) {
  JobScript job(4, 2);
  job.Train(3);
  Evidence evidence{.processes = {DumpOf(job, 0, 5)}};
  job.Train(3);
  for (const int rank : {1, 2, 3}) evidence.processes.push_back(DumpOf(job, rank, 12));
  EXPECT_THAT(JobScript::DiagnosisOf(evidence).verdict.culprits, ::testing::IsEmpty());
}

TEST(MergedSources, DumpsOfAnotherRunAreAJobOfTheirOwn) {
  JobScript earlier = HungOn(3);
  JobScript job(4, 2);
  for (Process& process : job.evidence.processes) process.unix_offset = 3600 * kSecond;
  job.Train(2);
  Evidence evidence = job.Sample();
  evidence.Append(WithDumps(earlier, 0, 6));
  const std::vector<Job> jobs = JoinJobs(evidence);
  ASSERT_EQ(jobs.size(), 2U);
  ExpectVerdict(Diagnose(jobs[0], {}).verdict, Kind::kHealthy, {});
  ExpectVerdict(Diagnose(jobs[1], {}).verdict, Kind::kMissing, {3});
  EXPECT_THAT(jobs[0].gaps, ::testing::ElementsAre(::testing::HasSubstr("another run")));
}

TEST(MergedSources, ALogsSilenceNamesARankWhoseNodeLeftNoSegment) {
  JobScript job = HungOn(3);
  Evidence evidence = job.Sample();
  evidence.processes.resize(2);
  for (const int rank : {0, 1, 2}) {
    Process logged{.path = "job.log",
                   .launch = {.torch = {rank, 4}},
                   .liveness = Liveness::kUnseen,
                   .memberships = {{.id = "pg:0",
                                    .size = 4,
                                    .rank = rank,
                                    .collectives = {.issued = 7, .completed = 6},
                                    .timed_out = true}},
                   .calls = {{.index = 7,
                              .membership = 0,
                              .op = Op::kAllReduce,
                              .progress = Progress::kUnfinished}},
                   .output = Output::kWhole,
                   .watchdog_reported = true};
    SetSource(logged, Source::kLog);
    evidence.processes.push_back(logged);
  }
  ExpectVerdict(JobScript::DiagnosisOf(evidence).verdict, Kind::kMissing, {3});
}

}  // namespace
}  // namespace ncclspy
