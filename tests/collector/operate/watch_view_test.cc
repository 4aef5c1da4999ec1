#include "collector/operate/watch/watch_view.h"

#include <gmock/gmock.h>

namespace ncclspy {
namespace {

using ::testing::HasSubstr;

WatchView ViewOfCommunicators(int count) {
  WatchView view{Verdict{.kind = Kind::kMissing, .summary = "Rank 0 is \033[2J late."}, "job 7"};
  for (int communicator = 0; communicator < count; ++communicator) {
    view.table.push_back({"group" + std::to_string(communicator)});
    for (int rank = 0; rank < 8; ++rank) {
      view.table.back().rows.push_back({.ranks = {rank}, .calls = 5, .is_culprit = rank == 0});
    }
  }
  return view;
}

std::string ScreenText(const WatchView& view, size_t rows, size_t scroll = 0) {
  const std::vector<ScreenLine> lines = LayOutScreen(view, {80, rows}, scroll);
  EXPECT_EQ(lines.size(), rows);
  std::string text;
  for (const ScreenLine& line : lines) text += line.text + "\n";
  return text;
}

TEST(WatchView, FoldsEqualRanksOnlyToFit) {
  EXPECT_THAT(ScreenText(ViewOfCommunicators(2), 24), ::testing::Not(HasSubstr("1-7")));
  EXPECT_THAT(ScreenText(ViewOfCommunicators(3), 24), HasSubstr("1-7"));
}

TEST(WatchView, ScrollsNoFurtherThanTheEndWithTheVerdictOnTop) {
  const std::string text = ScreenText(ViewOfCommunicators(50), 24, 1000);
  EXPECT_THAT(text, ::testing::StartsWith("MISSING"));
  EXPECT_THAT(text, HasSubstr("group49"));
  EXPECT_THAT(text, HasSubstr("lines 132-150 of 150"));
}

TEST(WatchView, ASlowRankKeepsItsOwnRowAndItsShareOfWaits) {
  WatchView view = ViewOfCommunicators(3);
  view.slowdown = {.summary = "Rank 5 spends longer."};
  for (RankRow& row : view.table[0].rows) {
    row.is_slow = row.ranks[0] == 5;
    row.wait_share = row.is_slow ? 0.01 : 0.23;
  }
  const std::string text = ScreenText(view, 24);
  EXPECT_THAT(text, HasSubstr("\nSLOW  Rank 5 spends longer.\n"));
  EXPECT_THAT(text, ::testing::ContainsRegex("\n  5 [^\n]* slow 1%"));
  EXPECT_THAT(text, ::testing::ContainsRegex("\n  1-4, 6-7 [^\n]*  23%"));
}

TEST(WatchView, TheJobCannotSteerTheTerminal) {
  EXPECT_THAT(ScreenText(ViewOfCommunicators(1), 24), ::testing::Not(HasSubstr("\033")));
  EXPECT_THAT(PlainLines(ViewOfCommunicators(1), "12:00:00"), ::testing::Not(HasSubstr("\033")));
}

}  // namespace
}  // namespace ncclspy
