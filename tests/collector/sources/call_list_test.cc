#include "collector/model/call_list.h"

#include <gmock/gmock.h>

#include <random>

#include "collector/sources/snapshot/snapshot.h"

namespace ncclspy::testing {
namespace {

constexpr int kRareMembership = 65;  // It shares its bit with membership 1.

std::vector<Call> RandomCalls(size_t size, std::mt19937& random) {
  std::vector<Call> calls;
  calls.reserve(size);
  for (size_t i = 0; i < size; ++i) {
    calls.push_back({.index = i + 1,
                     .membership = static_cast<uint16_t>(random() % 200 == 0 ? kRareMembership
                                                                             : random() % 200 == 0),
                     .op = Op::kAllReduce,
                     .progress = random() % 200 == 0 ? Progress::kQueued : Progress::kDone});
  }
  return calls;
}

CallList Packed(const std::vector<Call>& calls) {
  const Process process = {.memberships = std::vector<Membership>(kRareMembership + 1),
                           .calls = calls};
  return DecodeSnapshots(EncodeSnapshot({{process}}), "saved").processes.at(0).calls;
}

std::vector<Call> Scanned(CallList::Scan scan) {
  std::vector<Call> calls;
  for (; scan != std::default_sentinel; ++scan) {
    EXPECT_EQ(scan->index, scan.position() + 1);
    calls.push_back(*scan);
  }
  return calls;
}

std::vector<Call> Those(std::vector<Call> calls, auto is_wanted) {
  std::erase_if(calls, std::not_fn(is_wanted));
  return calls;
}

TEST(CallList, ReadsAlikePackedOrNotAtEveryEdgeOfAChunk) {
  std::mt19937 random(1);
  for (const size_t size : {0, 1, 127, 128, 129, 255, 256, 257, 512, 513, 3000}) {
    SCOPED_TRACE(size);
    const std::vector<Call> calls = RandomCalls(size, random);
    const std::vector<Call> reversed(calls.rbegin(), calls.rend());
    for (CallList list : {CallList(calls), Packed(calls)}) {
      EXPECT_TRUE(Scanned(list.Forwards()) == calls);
      EXPECT_TRUE(Scanned(list.Backwards()) == reversed);
      EXPECT_TRUE(Scanned(list.UnderWay()) == Those(calls, IsUnderWay));
      for (const int membership : {1, 2, kRareMembership}) {
        const auto is_on = [&](const Call& call) { return call.membership == membership; };
        EXPECT_TRUE(Scanned(list.ForwardsOn(membership)) == Those(calls, is_on));
        EXPECT_TRUE(Scanned(list.BackwardsOn(membership)) == Those(reversed, is_on));
      }
      for (size_t i = 0; i < size; ++i) ASSERT_EQ(list.Before(list[i]).size(), i);
      EXPECT_TRUE(std::ranges::equal(list, calls));
      EXPECT_TRUE(list.Edit() == calls);
    }
  }
}

TEST(CallList, NeverDeniesAPauseThatThereWas) {
  for (const size_t paused : {0, 487, 488, 743, 744, 871, 872}) {  // At the edges of the chunks.
    std::vector<Call> calls(1000);
    for (size_t i = paused + 1; i < calls.size(); ++i) calls[i].entered = kSecond;
    const CallList list = Packed(calls);
    for (size_t position = paused + 1; position < calls.size(); ++position)
      ASSERT_TRUE(list.MayHavePaused(position, kSecond - 1)) << paused << " " << position;
    EXPECT_FALSE(list.MayHavePaused(calls.size() - CallList::kLatest, kSecond));
  }
}

TEST(CallList, AScanKeepsNothingAndAnIndexOnlyItsChunk) {
  std::mt19937 random(2);
  const CallList list = Packed(RandomCalls(1000, random));
  const auto packed = [&] {
    std::vector<bool> chunks(CallList::ChunksFor(list.size()));
    for (size_t number = 0; number < chunks.size(); ++number)
      chunks[number] = list.CutChunk(number).calls.is_packed();
    return chunks;
  };
  EXPECT_EQ(Scanned(list.Forwards()).size(), 1000);
  EXPECT_THAT(packed(), ::testing::ElementsAre(true, true, true));
  EXPECT_EQ(list[600].index, 601);
  EXPECT_THAT(packed(), ::testing::ElementsAre(true, false, true));
}

}  // namespace
}  // namespace ncclspy::testing
