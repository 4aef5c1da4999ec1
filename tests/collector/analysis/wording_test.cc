#include "collector/model/wording.h"

#include <gtest/gtest.h>

namespace ncclspy {
namespace {

TEST(Wording, FoldsRanksIntoRanges) {
  EXPECT_EQ(FormatRanks({3}), "rank 3");
  EXPECT_EQ(FormatRanks({0, 1, 2, 5, 7, 8}), "ranks 0-2, 5, 7-8");
  EXPECT_EQ(FormatRanges({0, 2, 4, 5, 6}, 2), "0, 2 and 3 more");
  EXPECT_EQ(Counted(1234567, "call"), "1,234,567 calls");
}

}  // namespace
}  // namespace ncclspy
