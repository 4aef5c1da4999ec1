#include "collector/operate/run/earlier_looks.h"

#include <gtest/gtest.h>

#include <memory>

namespace ncclspy {
namespace {

class EarlierLooks : public ::testing::Test {
 protected:
  EarlierLooks() {
    now_ = {.pid = 7, .start_ticks = 900, .clock = "boot", .sampled = 100 * kSecond};
    now_.memberships.emplace_back().collectives.issued = 20;
    before_ = now_;
    before_.inspection = LookAt("loader");
    now_.sampled += 40 * kSecond;
    now_.liveness = Liveness::kDead;
  }

  static Inspection LookAt(const char* thread) {
    CurrentStack current;
    current.thread_name = thread;
    current.stack = std::make_shared<Stack>();
    return {.stacks = {current}};
  }

  Inspection Kept(Saving saving = Saving::kMidway) const {
    Evidence evidence{.processes = {now_}};
    if (LacksLooks(evidence, saving)) KeepEarlierLooks({.processes = {before_}}, saving, evidence);
    return evidence.processes[0].inspection.value_or(Inspection{});
  }

  Process before_;
  Process now_;
};

TEST_F(EarlierLooks, OutliveAKillWithTheirAge) {
  ASSERT_EQ(Kept().stacks.size(), 1);
  EXPECT_EQ(Kept().age, 40 * kSecond);
}

TEST_F(EarlierLooks, GrowOlderWithEachSave) {
  before_ = now_;
  before_.inspection = Inspection{.stacks = LookAt("loader").stacks, .age = 40 * kSecond};
  now_.sampled += 5 * kSecond;
  EXPECT_EQ(Kept().age, 45 * kSecond);
}

TEST_F(EarlierLooks, OutliveAWatchdogsAbort) {
  now_.memberships[0].ended = 130 * kSecond;
  now_.liveness = Liveness::kExited;
  now_.exit_status = 1;
  EXPECT_EQ(Kept().stacks.size(), 1);
}

TEST_F(EarlierLooks, AreDroppedAfterAnotherCall) {
  ++now_.memberships[0].collectives.issued;
  EXPECT_TRUE(Kept().stacks.empty());
}

TEST_F(EarlierLooks, AreDroppedAfterACleanExit) {
  now_.liveness = Liveness::kExited;
  now_.exit_status = 0;
  EXPECT_TRUE(Kept(Saving::kAsJobEnds).stacks.empty());
}

TEST_F(EarlierLooks, AreNotGivenToAnotherProcessWithThatPid) {
  ++now_.start_ticks;
  EXPECT_TRUE(Kept().stacks.empty());
}

TEST_F(EarlierLooks, StandInForALiveProcessOnlyAsTheJobEnds) {
  now_.liveness = Liveness::kAlive;
  EXPECT_TRUE(Kept(Saving::kMidway).stacks.empty());
  EXPECT_EQ(Kept(Saving::kAsJobEnds).stacks.size(), 1);
}

TEST_F(EarlierLooks, YieldToANewLookOnlyIfItHasStacks) {
  now_.liveness = Liveness::kAlive;
  now_.inspection = Inspection{};
  EXPECT_EQ(Kept(Saving::kAsJobEnds).stacks.at(0).thread_name, "loader");
  now_.inspection = LookAt("trainer");
  EXPECT_EQ(Kept(Saving::kAsJobEnds).stacks.at(0).thread_name, "trainer");
}

}  // namespace
}  // namespace ncclspy
