#include "collector/analysis/match/comparison.h"

#include <gtest/gtest.h>

#include <random>
#include <vector>

#include "collector/analysis/wait_graph/components.h"

namespace ncclspy {
namespace {

// Encodes values validly but with arbitrary distances, so that equal runs get unequal departures.
History Encode(const std::vector<uint64_t>& values, std::mt19937& random) {
  History history{.exact_through = values.size()};
  for (size_t i = 0; i < values.size(); ++i) {
    if (i > 0 && values[i] == values[i - history.departures.back().distance]) continue;
    history.departures.push_back(
        {{.index = i + 1, .count = values[i]},
         static_cast<uint32_t>(1 + random() % std::min<size_t>(i + 1, 8))});
  }
  return history;
}

TEST(FirstDifference, AgreesWithComparingEveryCall) {
  std::mt19937 random(7);
  for (int trial = 0; trial < 2000; ++trial) {
    std::vector<uint64_t> a(20 + random() % 100);
    const size_t period = 1 + random() % 6;
    for (size_t i = 0; i < a.size(); ++i)
      a[i] = i < period || random() % 40 == 0 ? random() % 3 : a[i - period];
    std::vector<uint64_t> b = a;
    const size_t shift = random() % 3;
    b.insert(b.begin(), shift, 1);
    if (random() % 4 != 0) b[random() % b.size()] = random() % 3;

    std::optional<uint64_t> expected;
    for (size_t i = a.size(); i > 0; --i) {
      if (a[i - 1] != b[i - 1 + shift]) expected = i;
    }
    const History history = Encode(a, random);
    for (size_t i = 0; i < a.size(); ++i) ASSERT_EQ(history.At(i + 1)->count, a[i]);
    ASSERT_EQ(FirstDifference(history, Encode(b, random), 1, UINT64_MAX, shift,
                              [](const Call& x, const Call& y) { return x.count == y.count; }),
              expected)
        << "trial " << trial;
  }
}

TEST(CompareHashes, ComparesBlocksOfUnequalSizes) {
  const History fine{.block_size = 4, .prefix_hashes = {1, 2, 3, 4, 5, 6}};
  const HashComparison found = CompareHashes(fine, {.block_size = 8, .prefix_hashes = {2, 9, 9}});
  EXPECT_EQ(found.equal_through, 8U);
  EXPECT_EQ(found.differ_by, 16U);
  EXPECT_FALSE(CompareHashes(fine, {.block_size = 8, .prefix_hashes = {2, 4, 6, 8}}).differ_by);
}

TEST(CompareHashes, ReachesBeyondTheLastBlockWhereRanksHaveGotToDifferentCalls) {
  const History behind{
      .block_size = 8, .prefix_hashes = {1}, .latest_hashes = {7, 8}, .hashed_through = 12};
  History ahead{
      .block_size = 8, .prefix_hashes = {1}, .latest_hashes = {8, 9}, .hashed_through = 13};
  EXPECT_EQ(CompareHashes(behind, ahead).equal_through, 12U);
  ahead.latest_hashes = {5, 6};
  EXPECT_EQ(CompareHashes(ahead, behind).equal_through, 8U);
  EXPECT_EQ(CompareHashes(ahead, behind).differ_by, 12U);
}

TEST(Compare, EqualBytesExcuseOnlyCallsThatDoNotReduce) {
  Call floats{.count = 4, .op = Op::kAllGather, .dtype = DataType::kFloat32};
  Call bytes{.count = 16, .op = Op::kAllGather, .dtype = DataType::kUint8};
  EXPECT_EQ(Compare(floats, bytes), Difference::kOnlyType);
  floats.op = bytes.op = Op::kAllReduce;
  EXPECT_EQ(Compare(floats, bytes), Difference::kCount);
  EXPECT_EQ(Compare(floats, Call{}), Difference::kNone);
}

TEST(StrongComponents, FindsACycleAtTheEndOfALongChain) {
  constexpr int kLength = 200'000;
  std::vector<std::vector<int>> graph(kLength);
  for (int i = 0; i + 1 < kLength; ++i) graph[i] = {i + 1};
  graph.back() = {kLength - 2};
  const std::vector<int> component = StrongComponents(graph);
  EXPECT_EQ(component[kLength - 1], component[kLength - 2]);
  EXPECT_GT(component[kLength - 3], component[kLength - 2]);
}

}  // namespace
}  // namespace ncclspy
