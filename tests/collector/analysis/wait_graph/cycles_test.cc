#include <gmock/gmock.h>

#include "collector/analysis/wait_graph/cycles.h"
#include "tests/collector/analysis/job_script.h"

namespace ncclspy {
namespace {

BlockedCall Waits(int waiter, std::vector<int> absent, bool proven = true) {
  return {.waiters = {{.rank_index = waiter}}, .absent = std::move(absent), .proven = proven};
}

Ranks WaitingRanks(const std::vector<BlockedCall>& blocked_calls) {
  Ranks rank_indices;
  for (const BlockedCall::Waiter& waiter : WaitersIn(blocked_calls))
    rank_indices.push_back(waiter.rank_index);
  return rank_indices;
}

TEST(CyclicComponents, HoldOnlyWhatLiesOnACycle) {
  const std::vector<WaitComponent> cyclic = CyclicComponents(
      {Waits(0, {1, 9}), Waits(1, {0}), Waits(2, {0}), Waits(3, {4}), Waits(4, {3})});
  ASSERT_EQ(cyclic.size(), 2U);
  EXPECT_EQ(WaitingRanks(cyclic[0]), (Ranks{0, 1}));
  EXPECT_EQ(cyclic[0][0].absent, Ranks{1});
  EXPECT_EQ(WaitingRanks(cyclic[1]), (Ranks{3, 4}));
}

TEST(CyclicComponents, OneProvenCycleIsEnoughAndTheShortestIsShown) {
  const WaitComponent component = {Waits(0, {1, 2}), Waits(1, {2}, false), Waits(2, {0})};
  EXPECT_TRUE(HasProvenCycle(component));
  EXPECT_FALSE(HasProvenCycle({Waits(0, {1}), Waits(1, {0}, false)}));
  EXPECT_EQ(WaitingRanks(CycleThrough(component, 0)), (Ranks{2, 0}));
}

}  // namespace
}  // namespace ncclspy
