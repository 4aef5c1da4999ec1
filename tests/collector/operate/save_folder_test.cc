#include "collector/operate/run/save_folder.h"

#include <gmock/gmock.h>

#include <cstdlib>
#include <filesystem>
#include <future>

#include "collector/base/files.h"
#include "collector/operate/run/board.h"

namespace ncclspy {
namespace {

class SharedFolderTest : public ::testing::Test {
 protected:
  SharedFolderTest() { mkdtemp(path_.data()); }
  ~SharedFolderTest() override { std::filesystem::remove_all(path_); }

  std::string path_ = ::testing::TempDir() + "ncclspy-XXXXXX";
};

const Standing kAnnouncedStanding{
    true,       {3, 5},         true,   12 * kSecond,
    UINT64_MAX, Kind::kMissing, "gpu7", "missing: Rank 3.\nNext step.\n"};
const std::vector<uint64_t> kMembers = {9, UINT64_MAX};

TEST_F(SharedFolderTest, OneWatcherLeadsEachRoundAndTheOtherFollows) {
  SaveFolder first_folder(path_), second_folder(path_);
  Board first(first_folder, "job"), second(second_folder, "job");
  ASSERT_TRUE(first.Claim(0));
  EXPECT_FALSE(second.Claim(0));
  first.Post(Phase::kSave, {}, kMembers);
  EXPECT_EQ(second.Poll(), (Posting{1, Phase::kSave, {}, kMembers}));
  EXPECT_FALSE(second.Claim(0));
  first.Post(Phase::kClosed, kAnnouncedStanding, kMembers);
  EXPECT_EQ(first.Poll(), std::nullopt);
  EXPECT_EQ(second.Poll(), (Posting{1, Phase::kClosed, kAnnouncedStanding, kMembers}));
  EXPECT_EQ(second.Poll(), std::nullopt);
  EXPECT_TRUE(second.Claim(0));
  EXPECT_FALSE(first.Claim(0));
}

TEST_F(SharedFolderTest, AKillShowsBeforeItIsPolledAndInLaterRoundsButNotInALaterRun) {
  SaveFolder first_folder(path_), second_folder(path_);
  Board first(first_folder, "job"), second(second_folder, "job");
  ASSERT_TRUE(first.Claim(0));
  first.Post(Phase::kSave, {.announced = true}, kMembers);
  EXPECT_FALSE(second.ShowsKill({9}));
  first.Post(Phase::kClosed, kAnnouncedStanding, kMembers);
  EXPECT_TRUE(second.ShowsKill({9}));
  EXPECT_EQ(second.Poll(), (Posting{1, Phase::kClosed, kAnnouncedStanding, kMembers}));
  ASSERT_TRUE(first.Claim(0));
  first.Post(Phase::kSave, kAnnouncedStanding, kMembers);
  EXPECT_TRUE(second.ShowsKill({9}));

  SaveFolder later_folder(path_);
  EXPECT_FALSE(Board(later_folder, "job").ShowsKill({9}));
}

TEST_F(SharedFolderTest, AnotherAttemptsKillIsNotOursAndIsLeftPostedForAMoment) {
  SaveFolder first_folder(path_), second_folder(path_);
  Board theirs(first_folder, "job"), ours(second_folder, "job");
  ASSERT_TRUE(theirs.Claim(0));
  theirs.Post(Phase::kClosed, kAnnouncedStanding, kMembers);
  EXPECT_FALSE(ours.ShowsKill({11}));
  EXPECT_FALSE(ours.Poll().value_or(Posting{.members = {11}}).Concerns({11}));
  ours.HoldBack(0);
  EXPECT_FALSE(ours.Claim(0));
  EXPECT_TRUE(ours.Claim(2 * kSecond));
}

TEST_F(SharedFolderTest, ARoundThatIsOverCannotBeClaimedAgain) {
  SaveFolder first_folder(path_), second_folder(path_);
  Board first(first_folder, "job"), late(second_folder, "job");
  ASSERT_TRUE(first.Claim(0));
  first.Post(Phase::kClosed, kAnnouncedStanding, kMembers);
  EXPECT_FALSE(late.Claim(0));
}

TEST_F(SharedFolderTest, AnotherTakesOverFromALeaderThatDied) {
  for (const bool posted : {false, true}) {
    SaveFolder first_folder(path_), second_folder(path_);
    const std::string job = posted ? "posted" : "claimed";
    Board dead(first_folder, job), survivor(second_folder, job);
    ASSERT_TRUE(dead.Claim(0));
    if (posted) dead.Post(Phase::kSave, {}, kMembers);
    survivor.Poll();
    EXPECT_FALSE(survivor.Claim(0));
    EXPECT_TRUE(survivor.Claim(60 * kSecond));
  }
}

TEST_F(SharedFolderTest, AnEarlierRunsOrdersAreIgnored) {
  SaveFolder earlier_folder(path_);
  Board earlier(earlier_folder, "job");
  ASSERT_TRUE(earlier.Claim(0));
  earlier.Post(Phase::kSaveInDepth, kAnnouncedStanding, kMembers);

  SaveFolder folder(path_);
  Board board(folder, "job");
  EXPECT_EQ(board.Poll(), std::nullopt);
  EXPECT_TRUE(board.Claim(0));
}

TEST_F(SharedFolderTest, OnlyFilesWrittenSinceTheStartAreNew) {
  ASSERT_TRUE(WriteOutput(path_ + "/job.old", "a").ok());
  ASSERT_TRUE(WriteOutput(path_ + "/job.replaced", "a").ok());
  SaveFolder folder(path_);
  folder.NoteOld("job.");
  for (const char* name : {"job.replaced", "job.new", "other.new"}) {
    ASSERT_TRUE(folder.Write(name, "b").ok());
  }
  EXPECT_THAT(*folder.ListNew("job."),
              ::testing::ElementsAre(::testing::Key("job.new"), ::testing::Key("job.replaced")));
}

TEST(Posting, IsRefusedWhenCutShort) {
  const std::string text = FormatPosting({7, Phase::kSave, kAnnouncedStanding});
  ASSERT_TRUE(ParsePosting(text));
  for (size_t length = 0; length < text.size(); ++length) {
    EXPECT_FALSE(ParsePosting(text.substr(0, length))) << length;
  }
}

TEST(GuardedCalls, FailAtOnceWhileOneIsStuckAndWorkAgainAfter) {
  GuardedCalls guard;
  std::promise<void> release;
  const auto stuck = [released = release.get_future().share()] {
    released.wait();
    return absl::OkStatus();
  };
  EXPECT_TRUE(absl::IsDeadlineExceeded(guard.Run(kMillisecond, stuck)));
  EXPECT_TRUE(absl::IsDeadlineExceeded(guard.Run(3600 * kSecond, absl::OkStatus)));
  release.set_value();
  while (!guard.Run(3600 * kSecond, absl::OkStatus).ok()) std::this_thread::yield();
}

}  // namespace
}  // namespace ncclspy
