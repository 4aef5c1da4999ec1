#include "collector/operate/run/pace_watch.h"

#include <gmock/gmock.h>

namespace ncclspy {
namespace {

Slowdown OfRank(int rank, uint64_t step) { return {.ranks = {rank}, .last_step = step}; }

TEST(PaceWatch, TellsOnceWhenItHasHeld) {
  PaceWatch watch(0, 10 * kSecond, 60 * kSecond);
  std::vector<bool> told;
  for (int look = 1; look <= 6; ++look)
    told.push_back(watch.Record(4 * kSecond * look, OfRank(1, look)));
  EXPECT_THAT(told, ::testing::ElementsAre(false, false, false, true, false, false));
  EXPECT_FALSE(watch.Record(100 * kSecond, std::nullopt));
  EXPECT_EQ(watch.told().value().ranks, std::vector{1});
}

TEST(PaceWatch, OneThatComesAndGoesOrMovesHasNotHeld) {
  PaceWatch watch(0, 10 * kSecond, 60 * kSecond);
  for (int look = 0; look < 30; ++look) {
    const auto found = look % 3 == 0 ? std::nullopt : std::optional(OfRank(look % 3, look));
    EXPECT_FALSE(watch.Record(60 * kSecond * look, found));
  }
  EXPECT_EQ(watch.told(), std::nullopt);
}

TEST(PaceWatch, NorHasOneWhoseStepsHaveEnded) {
  PaceWatch watch(0, 10 * kSecond, 60 * kSecond);
  for (int look = 0; look < 30; ++look)
    EXPECT_FALSE(watch.Record(60 * kSecond * look, OfRank(1, 25)));
}

TEST(PaceWatch, NodesThatPollAtDifferentRatesKeepOneSchedule) {
  const auto looks = [](Nanos tick) {
    PaceWatch watch(0, 10 * kSecond, 60 * kSecond);
    std::vector<Nanos> times;
    for (Nanos now = 0; now < 3600 * kSecond; now += tick) {
      if (watch.TakeDueLook(now)) times.push_back(now);
    }
    return times;
  };
  const std::vector<Nanos> quick = looks(50 * kMillisecond);
  const std::vector<Nanos> slow = looks(700 * kMillisecond);
  ASSERT_EQ(quick.size(), slow.size());
  EXPECT_LT(std::abs(quick.back() - slow.back()), kSecond);
  EXPECT_EQ(quick.back() - quick[quick.size() - 2], 60 * kSecond);
}

}  // namespace
}  // namespace ncclspy
