#include <gmock/gmock.h>

#include "collector/analysis/blame/recent_calls.h"
#include "collector/analysis/wait_graph/cycles.h"
#include "tests/collector/analysis/job_script.h"

namespace ncclspy {
namespace {

BlockedCall Waits(int waiter, std::vector<int> absent, bool proven = true) {
  return {.waiters = {{.rank_index = waiter}}, .absent = std::move(absent), .proven = proven};
}

Ranks WaitingNodes(const std::vector<BlockedCall>& blocked_calls) {
  Ranks rank_indices;
  for (const BlockedCall::Waiter& waiter : WaitersIn(blocked_calls))
    rank_indices.push_back(waiter.rank_index);
  return rank_indices;
}

TEST(Tangles, HoldOnlyWhatLiesOnACycle) {
  const std::vector<WaitComponent> cyclic = CyclicComponents(
      {Waits(0, {1, 9}), Waits(1, {0}), Waits(2, {0}), Waits(3, {4}), Waits(4, {3})});
  ASSERT_EQ(cyclic.size(), 2U);
  EXPECT_EQ(WaitingNodes(cyclic[0]), (Ranks{0, 1}));
  EXPECT_EQ(cyclic[0][0].absent, Ranks{1});
  EXPECT_EQ(WaitingNodes(cyclic[1]), (Ranks{3, 4}));
}

TEST(Tangles, OneProvenCycleIsEnoughAndTheShortestIsShown) {
  const WaitComponent component = {Waits(0, {1, 2}), Waits(1, {2}, false), Waits(2, {0})};
  EXPECT_TRUE(HasProvenCycle(component));
  EXPECT_FALSE(HasProvenCycle({Waits(0, {1}), Waits(1, {0}, false)}));
  EXPECT_EQ(WaitingNodes(CycleThrough(component, 0)), (Ranks{2, 0}));
}

TEST(Trails, EndWhereARingHasLostCallsUnlessItIsLeftOut) {
  JobScript job(2);
  job.Group("busy", job.everyone);
  for (int step = 0; step < 4; ++step) {
    job.AllReduce({0}, 1);
    job.AllReduce({0}, 2, 1, "busy");
  }
  std::erase_if(job.at(0).calls, [](const Call& c) { return c.membership == 1 && c.index < 3; });
  EXPECT_EQ(RecentCallsOf(job.at(0), 100).size(), 3U);
  EXPECT_EQ(RecentCallsOf(job.at(0), 100, [](int membership) { return membership == 0; }).size(),
            4U);
}

TEST(Deadlock, InTheFirstStepRanksInTheSameRoleShowWhoStrayed) {
  for (const int culprit : {0, 1}) {
    JobScript job(4);
    for (const auto& [name, members] : {std::pair("0", Ranks{0, 1}), {"2", Ranks{2, 3}}}) {
      const std::string first = std::string("first") + name;
      const std::string second = std::string("second") + name;
      job.Group(first, members);
      job.Group(second, members);
      for (const int rank : members) {
        if (rank != culprit) job.AllReduce({rank}, 1, 1, first);
        job.AllReduce({rank}, 2, 1, second);
        if (rank == culprit) job.AllReduce({rank}, 1, 1, first);
      }
    }
    job.Wait(20);
    ExpectVerdict(job.Judge(), Kind::kDeadlock, {culprit});
  }
}

TEST(Deadlock, TwoRanksInTheFirstStepAreNoWitnessesAgainstEachOther) {
  JobScript job(2);
  job.Group("second", job.everyone);
  job.AllReduce({0}, 1);
  job.AllReduce(job.everyone, 2, 1, "second");
  job.AllReduce({1}, 1);
  job.Wait(20);
  ExpectVerdict(job.Judge(), Kind::kDeadlock, {});
}

TEST(Deadlock, TheRankThatWentPastAnEvaluationIsTheCulpritAndNotTheOneInIt) {
  for (const int culprit : {0, 1}) {
    JobScript job(2);
    job.Group("data", job.everyone);
    for (int step = 1; step <= 14; ++step) {
      job.AllReduce(job.everyone, 10, 1000, "data");
      if (step % 7 == 0) job.AllReduce(step == 7 ? job.everyone : Ranks{1 - culprit}, 40);
    }
    job.AllReduce({culprit}, 10, 1000, "data");
    job.Wait(20);
    ExpectVerdict(job.Judge(), Kind::kDeadlock, {culprit});
  }
}

}  // namespace
}  // namespace ncclspy
