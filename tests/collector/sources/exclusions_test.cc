#include "collector/sources/segment/exclusions.h"

#include <gtest/gtest.h>

#include "interpose/segment_format.h"

namespace ncclspy {
namespace {

std::vector<int> ThroughHash(const std::vector<int>& ranks) {
  uint64_t hash = 0;
  for (const int rank : ranks) hash += segment::HashExcluded(rank);
  return ExcludedRanks(hash, 64);
}

TEST(ExcludedRanks, FindsPairsAndRunsAndGuessesNothingElse) {
  for (const std::vector<int>& ranks :
       std::vector<std::vector<int>>{{0}, {63}, {3, 40}, {8, 9, 10, 11}})
    EXPECT_EQ(ThroughHash(ranks), ranks);
  EXPECT_TRUE(ThroughHash({1, 5, 9}).empty());
}

}  // namespace
}  // namespace ncclspy
