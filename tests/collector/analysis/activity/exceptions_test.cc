#include <gmock/gmock.h>

#include "tests/collector/analysis/job_script.h"

namespace ncclspy {
namespace {

// Ranks 1 and 2 enter a barrier in a handler, and rank 0 trains on.
JobScript MostHandle(const std::string& type) {
  JobScript job(3);
  job.Train(5);
  job.AllReduceInHandler({1, 2}, type, 40);
  job.AllReduce({0}, 10, 1000);
  job.Wait(30);
  return job;
}

TEST(Exceptions, TheRankThatDidNotRaiseIsInnocentAlthoughOutvoted) {
  const Verdict verdict = MostHandle("OSError").Judge();
  ExpectVerdict(verdict, Kind::kMismatch, {1, 2});
  EXPECT_EQ(verdict.tie_breaker, "exception");
  EXPECT_EQ(verdict.confidence, Confidence::kLikely);
  EXPECT_EQ(verdict.reasons.front(), "Ranks 1-2 raised, at train.py:77, OSError: oops.");
}

TEST(Exceptions, RunningOutOfDataIsNoError) {
  const Verdict verdict = MostHandle("StopIteration").Judge();
  ExpectVerdict(verdict, Kind::kMismatch, {0});
  EXPECT_FALSE(verdict.raised);
}

TEST(Exceptions, OneThatAFailedCallOrASignalBroughtAboutIsNoCause) {
  for (const bool by_signal : {false, true}) {
    JobScript job = MostHandle("RuntimeError");
    for (const int rank : {1, 2}) {
      Process& process = job.at(rank);
      const Nanos before = process.exceptions[0].time++;
      if (by_signal) process.signalled = {before, SIGTERM};
      if (!by_signal) process.errors.push_back({before, 6});
    }
    EXPECT_NE(job.Judge().tie_breaker, "exception");
  }
}

TEST(Exceptions, AHandlerInWhichTheWholeJobRunsSaysNothing) {
  JobScript job(3);
  job.Raise({1, 2}, "ImportError", PythonException::kCall);
  job.Train(30);
  job.AllReduce({1, 2}, 10, 1000);
  job.AllReduce({0}, 40);
  for (const int rank : {1, 2}) {
    for (Call& call : job.at(rank).calls.Edit()) call.in_handler = true;
  }
  ExpectVerdict(job.Judge(), Kind::kMismatch, {0});
}

TEST(Exceptions, OneThatTheRankGotOverIsNotQuoted) {
  JobScript job(3);
  job.Train(5);
  job.AllReduceInHandler(job.everyone, "MemoryError", 40);
  job.Train(2);
  job.AllReduce({0, 2}, 10, 1000);
  job.Wait(30);
  ExpectVerdict(job.Judge(), Kind::kMissing, {1});
  EXPECT_FALSE(job.Judge().raised);
}

TEST(Exceptions, ALoneCallerIsBlamedOnlyIfTheOthersLeftWithoutAnError) {
  for (const bool raised : {false, true}) {
    JobScript job(3);
    job.Train(5);
    if (raised) job.Raise({1, 2}, "NameError");
    job.AllReduce({0}, 40);
    job.Wait(30);
    ExpectVerdict(job.Judge(), Kind::kMissing, raised ? Ranks{1, 2} : Ranks{0});
  }
}

}  // namespace
}  // namespace ncclspy
