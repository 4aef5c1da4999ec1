#include <gmock/gmock.h>

#include "tests/collector/analysis/job_script.h"

namespace ncclspy {
namespace {

TEST(Absences, ARankThatMadeTheAwaitedCallOneEarlierIsNotCertainlyMissing) {
  for (const bool made_it : {true, false}) {
    JobScript job(2);
    job.Train(3);
    job.AllReduce({0}, 30);
    job.AllReduce({1}, made_it ? 40 : 30);
    job.AllReduce({0}, 40);
    job.Kill({1});
    job.at(1).liveness = Liveness::kExited;
    job.at(1).exit_status = 0;
    // Without a history of sites, one call is too little to show a shift.
    for (const int rank : job.everyone)
      job.at(rank).memberships[0].collectives.EditHistories().sites = {};
    job.Wait(60);
    ExpectVerdict(job.Judge(), Kind::kMissing, {1});
    EXPECT_EQ(job.Judge().confidence, made_it ? Confidence::kLikely : Confidence::kCertain);
  }
}

TEST(Absences, AWaitAtANewLineMayBePlannedAlsoInAReceive) {
  JobScript job(2);
  job.Train(3);
  job.Transfer(0, Op::kRecv, 1, 30, 5);
  job.Wait(60);
  const Verdict verdict = job.Judge();
  ExpectVerdict(verdict, Kind::kMissing, {1});
  EXPECT_EQ(verdict.code, Code::kP2pNoPartner);
  EXPECT_THAT(verdict.reasons, ::testing::Contains(::testing::HasSubstr("checkpoint")));
}

TEST(Absences, RanksThatMayBeStuckInATransferBetweenThemAreNotBlamedWhicheverSentIt) {
  for (const int sender : {0, 1}) {
    JobScript job(4);
    job.Train(3);
    job.Transfer(sender, Op::kSend, 1 - sender, 30, 5);
    job.Transfer(1 - sender, Op::kRecv, sender, 40, 5);
    job.Transfer(sender, Op::kSend, 2, 30, 5);
    job.Transfer(2, Op::kRecv, sender, 40, 5);
    job.AllReduce({2, 3}, 10, 1000);
    job.Wait(60);
    ExpectVerdict(job.Judge(), Kind::kMissing, {});
  }
}

TEST(Absences, ALoneRankThatRepeatsACallIsTheCulpritAndNotAllTheOthers) {
  JobScript job(4);
  job.Train(6);
  job.AllReduce({2}, 20);
  job.Wait(20);
  ExpectVerdict(job.Judge(), Kind::kMissing, {2});
  EXPECT_EQ(job.Judge().code, Code::kCallExtra);
}

TEST(Absences, RanksOfASmallerUnseenHostAreNotBlamedForNotJoining) {
  JobScript job(12);
  job.evidence.processes.resize(8);
  for (Process& process : job.evidence.processes)
    process.memberships[0].state = CommState::kCreating;
  job.Wait(20);
  ExpectVerdict(job.Judge(), Kind::kInit, {});
}

TEST(Absences, ARankWhoseLastCallWasACopyToItselfIsStillNamed) {
  JobScript job(3);
  job.Train(5);
  job.Transfer(1, Op::kSend, 1, 30, 8);
  job.Transfer(1, Op::kRecv, 1, 31, 8);
  job.at(1).calls.Edit().back().group = job.at(1).calls.Edit().end()[-2].group = 1;
  job.AllReduce({0, 2}, 10, 1000);
  job.Wait(60);
  ExpectVerdict(job.Judge(), Kind::kMissing, {1});
}

}  // namespace
}  // namespace ncclspy
