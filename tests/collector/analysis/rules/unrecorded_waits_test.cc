#include <gmock/gmock.h>

#include "tests/collector/analysis/job_script.h"

namespace ncclspy {
namespace {

JobScript WatchedTraining(int ranks) {
  JobScript job(ranks);
  for (Process& process : job.evidence.processes) process.memberships[0].has_watchdog = true;
  job.Train(5);
  return job;
}

JobScript QuietAfterTraining(int ranks) {
  JobScript job = WatchedTraining(ranks);
  job.Wait(30);
  return job;
}

TEST(UnrecordedWaits, TheRankThatIsNotInTheOthersWaitIsTheOddOneOut) {
  for (const char* file : {"mpi4py/util.py", "deep_ep/buffer.py", "filelock/_api.py"}) {
    JobScript job = QuietAfterTraining(4);
    job.SeenIn({0, 1, 3}, file, "run", 30);
    job.SeenIn({2}, "shutil.py", "copy", 25);
    const Verdict verdict = job.Judge();
    ExpectVerdict(verdict, Kind::kMissing, {2});
    EXPECT_EQ(verdict.confidence, Confidence::kLikely);
    EXPECT_EQ(verdict.reasons.front(),
              "Ranks 0-1, 3 are at train.py:30 main > run; rank 2 is at train.py:25 main > copy.");
  }
}

TEST(UnrecordedWaits, ServersRanksThatComputeAndUnknownWaitsAreOnlyShown) {
  for (int variant = 0; variant < 3; ++variant) {
    JobScript job = QuietAfterTraining(3);
    job.SeenIn({1, 2}, variant == 0 ? "json/decoder.py" : "mpi4py/util.py", "run", 30);
    job.SeenIn({0}, variant == 1 ? "socket.py" : "shutil.py", "accept", 25);
    if (variant == 2) job.at(0).inspection->cpu_cores = 1;
    ExpectVerdict(job.Judge(), Kind::kIdle, {});
    EXPECT_THAT(job.Judge().reasons.front(), ::testing::HasSubstr("rank 0 is at train.py:25"));
  }
}

TEST(UnrecordedWaits, AnAbsentRankInAnotherLibrarysWaitIsNeverCertain) {
  for (const char* file : {"shutil.py", "mpi4py/util.py", "filelock/_api.py"}) {
    JobScript job = WatchedTraining(3);
    job.AllReduce({0, 2}, 10, 1000);
    job.Wait(30);
    job.SeenIn({1}, file, "run", 30);
    ExpectVerdict(job.Judge(), Kind::kMissing, {1});
    EXPECT_EQ(job.Judge().confidence == Confidence::kCertain, file == std::string("shutil.py"));
  }
}

TEST(UnrecordedWaits, RanksInItAreVictimsOfOneThatIsStuckOrThatSkippedIt) {
  for (const bool skipped : {false, true}) {
    JobScript job = QuietAfterTraining(4);
    job.AllReduce({3}, 10, 1000);
    job.Wait(30);
    job.SeenIn({0, 1, 2}, "mpi4py/util.py", "run", 30);
    if (!skipped) job.SeenIn({1}, "shutil.py", "copy", 25);
    ExpectVerdict(job.Judge(), skipped ? Kind::kDeadlock : Kind::kMissing, {skipped ? 3 : 1});
    EXPECT_EQ(job.Judge().confidence, Confidence::kLikely);
  }
}

}  // namespace
}  // namespace ncclspy
