#include <gmock/gmock.h>

#include "tests/collector/analysis/job_script.h"

namespace ncclspy {
namespace {

TEST(Shifts, TransfersWithRecordsAndNoCountersRaiseNoAlarm) {
  JobScript job(2);
  job.Train(3);
  for (const int rank : job.everyone) {
    Call transfer = job.at(rank).calls.back();
    transfer.op = rank == 0 ? Op::kSend : Op::kRecv;
    transfer.peer = 1 - rank;
    transfer.index = 1;
    job.at(rank).calls.Edit().push_back(transfer);
  }
  ExpectVerdict(job.Judge(), Kind::kHealthy, {});
}

TEST(Shifts, ARankWithItsOwnLineAtAShiftVotesWithThoseItKeepsStepWith) {
  JobScript job(3);
  job.Train(5);
  job.AllReduce({0}, 30);  // The one that saves has its own barrier.
  job.AllReduce({2}, 99);
  job.AllReduce({1, 2}, 40);
  job.AllReduce(job.everyone, 50);
  job.Wait(60);
  const Verdict verdict = job.Judge();
  ExpectVerdict(verdict, Kind::kMismatch, {2});
  EXPECT_EQ(verdict.code, Code::kCallExtra);
}

TEST(Shifts, ADirectCallThatOthersMakeInAnUnseenGraphIsNotExtra) {
  for (const bool has_graph : {false, true}) {
    JobScript job(3);
    job.Train(5);
    job.AllReduce({2}, 99, 7);
    job.AllReduce(job.everyone, 40);
    job.AllReduce(job.everyone, 50);
    for (const int rank : {0, 1}) {
      Membership& world = job.at(rank).memberships[0];
      world.unseen_graph_launches = world.collectives.issued_is_minimum = has_graph;
    }
    job.Wait(60);
    EXPECT_EQ(job.Judge().culprits, has_graph ? Ranks{} : Ranks{2});
  }
}

TEST(Shifts, ARootThatRotatesBetweenTwoLinesIsNoShift) {
  JobScript job(2);
  for (const int root : job.everyone) {
    job.AllReduce({root}, 1);
    job.AllReduce({1 - root}, 2);
    for (Process& process : job.evidence.processes) {
      for (Call* call :
           {&process.calls.Edit().back(),
            &process.memberships[0].collectives.EditHistories().arguments.departures.back().call}) {
        call->op = Op::kBroadcast;
        call->peer = root;
      }
    }
  }
  EXPECT_THAT(JobScript::DiagnosisOf(job.Sample()).findings, ::testing::IsEmpty());
}

// Ranks 0 and 1 reach each of so many collectives from lines of their own.
JobScript JobWithOwnLines(int collectives) {
  JobScript job(2);
  for (int line = 100; line < 100 + collectives; ++line) {
    job.AllReduce({0}, line);
    job.AllReduce({1}, line + 1000);
  }
  return job;
}

TEST(Shifts, ASearchThatGivesUpIsAGap) {
  for (const int lines : {64, 65}) {
    const Diagnosis diagnosis = JobScript::DiagnosisOf(JobWithOwnLines(lines).Sample());
    ExpectVerdict(diagnosis.verdict, Kind::kHealthy, {});
    EXPECT_EQ(::testing::Value(diagnosis, HasGap("skipped call")), lines > 64);
  }
}

TEST(Shifts, ASearchForWhereTheLinesPartedThatGivesUpIsAGap) {
  for (const int lines : {64, 65}) {
    JobScript job = JobWithOwnLines(lines);
    job.AllReduce({0}, 10, 5);
    job.AllReduce({1}, 10, 6);
    EXPECT_EQ(::testing::Value(JobScript::DiagnosisOf(job.Sample()), HasGap("parted earlier")),
              lines > 64);
  }
}

}  // namespace
}  // namespace ncclspy
