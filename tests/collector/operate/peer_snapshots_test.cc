#include "collector/operate/run/peer_snapshots.h"

#include <gmock/gmock.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>

#include "absl/strings/str_cat.h"
#include "collector/sources/snapshot/snapshot.h"
#include "tests/collector/scale/file_use.h"
#include "tests/collector/scale/synthetic_job.h"

namespace ncclspy::testing {
namespace {

// A job with one rank on each of 32 nodes, which have all saved before.
class PeersTest : public ::testing::Test {
 protected:
  static constexpr int kNodes = 32;

  static std::string MadeFolder() {
    std::string path = ::testing::TempDir() + "ncclspy-XXXXXX";
    return mkdtemp(path.data());
  }
  PeersTest() { SaveAll(); }
  ~PeersTest() override { std::filesystem::remove_all(path_); }

  std::string PathOf(int node) const {
    return absl::StrCat(path_, "/job.", node, kSnapshotExtension);
  }
  void SaveAll(const SyntheticJob& job, int until) {
    for (int node = 1; node < until; ++node)
      ASSERT_TRUE(WriteOutput(PathOf(node), EncodeSnapshot({{job.MakeProcess(node)}})).ok());
  }
  void SaveAll() { SaveAll(hung_, kNodes); }

  const SyntheticJob hung_{kNodes, 2, 1, 20, 1};
  const SyntheticJob ended_{kNodes, 2, 1, 20, 1, SyntheticJob::Fault::kNone};
  const Evidence own_ = {{hung_.MakeProcess(0)}};
  const LocalJob local_ = {.file_prefix = "job.", .processes = {KeyOf(own_.processes[0])}};
  std::string path_ = MadeFolder();
  SaveFolder folder_{path_};
  PeerSnapshots peers_{folder_, local_};
};

TEST_F(PeersTest, EachAnswerIsReadOnceAndWhatItReplacesIsNot) {
  FileUse use(path_, kSnapshotExtension);
  for (int look = 1; look <= 2; ++look) {
    peers_.ExpectAnswers();
    SaveAll();
    const Evidence merged = peers_.Await(own_);
    EXPECT_EQ(merged.processes.size(), kNodes - 1);
    EXPECT_THAT(merged.gaps, ::testing::IsEmpty());
    use.Count();
    EXPECT_EQ(use.reads, look * (kNodes - 1));
  }
  EXPECT_EQ(peers_.Members().size(), kNodes);
}

TEST_F(PeersTest, NodesThatHaveEndedCountInEachLookAndAreReadOnce) {
  SaveAll(ended_, kNodes);
  FileUse use(path_, kSnapshotExtension);
  for (int look = 1; look <= 2; ++look) {
    peers_.ExpectAnswers();
    EXPECT_EQ(peers_.Await(own_).processes.size(), kNodes - 1);
  }
  use.Count();
  EXPECT_EQ(use.reads, kNodes - 1);
}

TEST_F(PeersTest, AnAnswerThatKeepsItsInodeIsNoticed) {
  peers_.ExpectAnswers();
  SaveAll(hung_, kNodes - 1);
  std::ofstream(PathOf(kNodes - 1), std::ios::app) << EncodeSnapshot({.gaps = {"Added."}});
  const Evidence merged = peers_.Await(own_);
  EXPECT_EQ(merged.processes.size(), kNodes - 1);
  EXPECT_THAT(merged.gaps, ::testing::ElementsAre("Added."));
}

}  // namespace
}  // namespace ncclspy::testing
