#include <gmock/gmock.h>

#include "tests/collector/analysis/job_script.h"

namespace ncclspy {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

// Four hosts in a ring, all within their latest all-reduce and starved of its step 51.
class StarvedRing : public JobScript {
 public:
  StarvedRing() : JobScript(4, 1) {
    Train(5);
    for (const int rank : everyone) {
      at(rank).memberships[0].transport.emplace() = {
          .hash = 7,
          .nodes = 4,
          .sends = {{rank, (rank + 1) % 4, 0, Pattern::kRing, 54, 50, 50, 50, 48, now}},
          .receives = {{rank, (rank + 3) % 4, 0, Pattern::kRing, 54, 50, 50, 50, 48, now}},
          .kernels = {{0, Pattern::kRing, 10, 9, 10, now}},
          .launched = 10,
          .last_launch = now};
    }
  }

  Transport& transport(int rank) { return *at(rank).memberships[0].transport; }
  LinkEnd& send(int rank) { return transport(rank).sends.front(); }
  LinkEnd& receive(int rank) { return transport(rank).receives.front(); }
  void LoseSends(int rank) { send(rank).ready = send(rank).passed_on = send(rank).done = 52; }

  Evidence Watched() const {
    Evidence sample = Sample();
    for (Process& process : sample.processes) {
      Transport& counters = *process.memberships[0].transport;
      counters.watched_until = counters.ended != 0 ? counters.ended : process.last_alive;
    }
    return sample;
  }
  Diagnosis After(double seconds) {
    Wait(seconds);
    return DiagnosisOf(Watched());
  }
};

void ExpectNoPlace(const Diagnosis& diagnosis) {
  EXPECT_THAT(diagnosis.verdict.stuck_links, IsEmpty()) << diagnosis.verdict.summary;
  EXPECT_THAT(diagnosis.suspect_hosts, IsEmpty()) << diagnosis.verdict.summary;
}

TEST(Blockages, AStuckLinkMakesSuspectsOfBothHostsAndBlamesNoRank) {
  StarvedRing job;
  job.LoseSends(2);
  EXPECT_FALSE(IsFault(job.After(9).verdict.kind));
  const Diagnosis diagnosis = job.After(2);
  ExpectVerdict(diagnosis.verdict, Kind::kStalled, {});
  EXPECT_EQ(
      diagnosis.verdict.summary,
      "Data from rank 2 (host host2) does not reach rank 3 (host host3), in collective #10 of "
      "communicator \"world\" (4 ranks), in step 5.");
  EXPECT_THAT(diagnosis.suspect_hosts, ElementsAre("host2", "host3"));
  EXPECT_EQ(diagnosis.verdict.confidence, Confidence::kCertain);
}

TEST(Blockages, TwoLinksThatShareARankNameIt) {
  StarvedRing job;
  job.LoseSends(1);
  job.LoseSends(2);
  const Diagnosis diagnosis = job.After(20);
  ExpectVerdict(diagnosis.verdict, Kind::kStalled, {2});
  EXPECT_THAT(diagnosis.suspect_hosts, ElementsAre("host2"));
}

TEST(Blockages, AnEndIsNamedOnlyIfTheLinksThatCameToRestLaterShareItToo) {
  StarvedRing job;
  for (const int sender : {1, 2, 3}) job.LoseSends(sender);
  job.Wait(8);
  job.receive(0).moved = job.now;
  const Verdict verdict = job.After(4).verdict;
  ExpectVerdict(verdict, Kind::kStalled, {});
  EXPECT_THAT(verdict.stuck_links, ElementsAre(StuckLink{1, 2}, StuckLink{2, 3}));
  EXPECT_THAT(verdict.suspects, ElementsAre(1, 2, 3));
}

TEST(Blockages, TwoLinksThatShareNothingNameNobody) {
  StarvedRing job;
  job.LoseSends(0);
  job.LoseSends(2);
  const Diagnosis diagnosis = job.After(20);
  ExpectVerdict(diagnosis.verdict, Kind::kStalled, {});
  EXPECT_THAT(diagnosis.verdict.stuck_links, ElementsAre(StuckLink{0, 1}, StuckLink{2, 3}));
}

// Rank 3 is sampled while it waits for a slow rank 2, and rank 2 long after it has sent.
TEST(Blockages, EndsThatWereSampledApartGiveNoVerdictWhateverTheirClocksSay) {
  for (const Nanos skew : {0, 25, -25, 3600, -3600}) {
    StarvedRing job;
    job.at(3).unix_offset = skew * kSecond;
    job.Wait(15);
    const Process early = job.Watched().processes[3];
    job.Wait(1);
    job.LoseSends(2);
    job.send(2).moved = job.now;
    job.Wait(15);
    Evidence merged = job.Watched();
    merged.processes[3] = early;
    const Diagnosis diagnosis = JobScript::DiagnosisOf(merged);
    ExpectNoPlace(diagnosis);
    EXPECT_THAT(diagnosis, HasGap("not seen at one time"));
  }
}

TEST(Blockages, AWallClockThatIsFarOffDoesNotHideALink) {
  StarvedRing job;
  job.LoseSends(2);
  job.at(3).unix_offset = -300 * kSecond;
  EXPECT_THAT(job.After(11).verdict.stuck_links, ElementsAre(StuckLink{2, 3}));
}

TEST(Blockages, ASlowAdapterThatServesAnotherChannelIsNotStuck) {
  StarvedRing job;
  job.LoseSends(2);
  job.Wait(20);
  job.transport(2).sends.push_back({2, 3, 1, Pattern::kRing, 9, 5, 5, 5, 0, job.now});
  ExpectNoPlace(job.After(1));
}

// Rank 0 dies, which stops the proxy of rank 3, so it takes nothing more from rank 2.
TEST(Blockages, ALinkIntoAProxyThatAPeersDeathStoppedIsNotStuck) {
  StarvedRing job;
  job.LoseSends(2);
  job.Wait(0.1);
  job.Kill({0}, SIGSEGV);
  const Verdict verdict = job.After(60).verdict;
  ExpectVerdict(verdict, Kind::kCrashed, {0});
  EXPECT_THAT(verdict.stuck_links, IsEmpty());
}

TEST(Blockages, BesideARankThatWasNotSeenOnlyPollsShowThatTheProxiesStillWork) {
  StarvedRing job;
  job.LoseSends(2);
  job.Wait(60);
  Evidence less = job.Watched();
  less.processes.erase(less.processes.begin());
  ExpectNoPlace(JobScript::DiagnosisOf(less));
  EXPECT_THAT(JobScript::DiagnosisOf(less), HasGap("Data from rank 2 has not reached rank 3"));
  for (Process& process : less.processes) process.memberships[0].last_poll = job.now;
  EXPECT_THAT(JobScript::DiagnosisOf(less).verdict.stuck_links, ElementsAre(StuckLink{2, 3}));
}

TEST(Blockages, AGpuThatMayBeInABroadcastWithoutEventsIsNotBlamed) {
  for (const int version : {22809, 23007, 23203}) {
    StarvedRing job;
    job.transport(2).kernels = {{0, Pattern::kRing, 9, 9, 9, job.now}};
    for (Process& process : job.evidence.processes) {
      process.nccl_version = version;
      process.calls.Edit()[8].op = Op::kBroadcast;
    }
    const Diagnosis diagnosis = job.After(20);
    EXPECT_EQ(diagnosis.verdict.culprits, version == 23007 ? Ranks{} : Ranks{2});
    EXPECT_EQ(::testing::Value(diagnosis, HasGap("NCCL_ALLGATHERV_ENABLE")), version == 23007);
  }
}

TEST(Blockages, KernelsAreNotTrustedOnceGraphsAndDirectCallsMix) {
  StarvedRing job;
  job.transport(2).kernels = {{0, Pattern::kRing, 9, 9, 9, job.now}};
  job.at(2).nccl_version = 22809;
  job.at(2).calls.Edit()[3].from_graph = true;
  const Diagnosis diagnosis = job.After(20);
  ExpectNoPlace(diagnosis);
  EXPECT_THAT(diagnosis, HasGap("CUDA graphs and direct calls"));
}

TEST(Blockages, KernelsThatALeavingRankLeftUnfinishedAreAStallWithoutAPlace) {
  StarvedRing job;
  job.LoseSends(2);
  job.at(2).calls.Edit().back().entered = ++job.now;
  job.at(2).liveness = Liveness::kExited;
  job.at(2).last_alive = job.now;
  const Diagnosis diagnosis = job.After(60);
  ExpectVerdict(diagnosis.verdict, Kind::kStalled, {});
  ExpectNoPlace(diagnosis);
}

TEST(Blockages, TheLinkOutranksTheDeathsThatItsTimeoutBrings) {
  StarvedRing job;
  job.LoseSends(2);
  job.Wait(600);
  job.Kill({3}, SIGABRT);
  job.Wait(5);
  job.Stop({0, 1, 2}, true);
  const Diagnosis diagnosis = job.After(100);
  EXPECT_THAT(diagnosis.verdict.stuck_links, ElementsAre(StuckLink{2, 3}));
  EXPECT_EQ(diagnosis.findings.size(), 1);
}

TEST(Blockages, ACommunicatorThatTheJobAbortedAndOutlivedIsLeftAlone) {
  StarvedRing job;
  job.LoseSends(2);
  job.Wait(60);
  for (const int rank : job.everyone) {
    job.transport(rank).ended = job.at(rank).memberships[0].ended = job.now;
    job.at(rank).memberships[0].state = CommState::kAborted;
  }
  job.Group("rebuilt", job.everyone);
  job.AllReduce(job.everyone, 10, 1, "rebuilt");
  ExpectVerdict(job.After(1).verdict, Kind::kHealthy, {});
}

TEST(Blockages, AReceiveThatAPluginCompletedEarlyIsNoInputForTheGpu) {
  StarvedRing job;
  job.receive(3).ready = job.receive(3).passed_on = 54;
  ExpectNoPlace(job.After(20));
  job.send(2).ready = job.send(2).passed_on = 52;
  const Verdict verdict = job.After(1).verdict;
  ExpectVerdict(verdict, Kind::kStalled, {});
  EXPECT_THAT(verdict.stuck_links, ElementsAre(StuckLink{2, 3}));
}

TEST(Blockages, AReceiveThatAlsoAwaitsTheSendersNeighbourIsNotStuck) {
  StarvedRing job;
  job.at(1).host = job.at(2).host;
  job.transport(2).sends.push_back({2, 3, 0, Pattern::kSends, 2, 1, 1, 0, 0, job.now});
  for (const int sender : {1, 2})
    job.transport(3).receives.push_back({3, sender, 0, Pattern::kSends, 1, 0, 0, 0, 0, job.now});
  ExpectNoPlace(job.After(20));
  job.transport(1).sends.push_back({1, 3, 0, Pattern::kSends, 2, 1, 1, 0, 0, job.now});
  EXPECT_THAT(job.After(20).verdict.stuck_links, ElementsAre(StuckLink{1, 3}, StuckLink{2, 3}));
}

TEST(Blockages, AGpuIsNamedOnlyWhileEveryRankIsSeen) {
  StarvedRing job;
  job.LoseSends(1);
  job.receive(2).ready = job.receive(2).passed_on = 52;
  ExpectVerdict(job.After(20).verdict, Kind::kStalled, {2});
  for (const int rank : job.everyone) {
    Evidence less = job.Watched();
    less.processes.erase(less.processes.begin() + rank);
    ExpectNoPlace(JobScript::DiagnosisOf(less));
    less = job.Watched();
    less.processes[rank].memberships[0].transport->is_incomplete = true;
    ExpectNoPlace(JobScript::DiagnosisOf(less));
  }
}

TEST(Blockages, AGpuThatIsInAnotherCommunicatorsKernelIsNotBlamedForOneItHasNotStarted) {
  StarvedRing job;
  job.transport(2).kernels = {{0, Pattern::kRing, 9, 9, 9, job.now}};
  ExpectVerdict(job.After(20).verdict, Kind::kStalled, {2});
  job.Group("pair", {2, 3});
  job.at(2).memberships[1].transport.emplace() = {
      .nodes = 2, .kernels = {{0, Pattern::kReceives, 1, 0, 0, kSecond}}, .watched_until = job.now};
  ExpectNoPlace(job.After(0));
}

TEST(Blockages, AStallWithoutCountersSaysHowToGetThem) {
  JobScript job(2);
  job.Train(5);
  job.at(0).calls.Edit().back().progress = Progress::kStarted;
  job.Wait(60);
  EXPECT_THAT(job.Judge().next_step, HasSubstr("NCCLSPY_TRANSPORT=1"));
}

}  // namespace
}  // namespace ncclspy
