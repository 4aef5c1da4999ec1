// The hash of a list of frames must not depend on what earlier walks left behind.
#include "interpose/stacks/frame_trails.h"

#include <gtest/gtest.h>
#include <sys/mman.h>

#include <map>
#include <memory>
#include <random>
#include <set>
#include <vector>

namespace ncclspy::test {
namespace {

class FrameTrailsTest : public testing::Test {
 protected:
  static constexpr size_t kMostFrames = preload::FrameTrails::kMostFrames;
  static constexpr uint64_t kSeed = 0x243f6a8885a308d3;

  struct Frame {
    uint64_t position;
    const Frame* previous;
  };

  uint64_t Hash(const Frame* first) {
    return trails_->Hash(
        kSeed, reinterpret_cast<const char*>(first), offsetof(Frame, previous),
        [](const char* frame) { return reinterpret_cast<const Frame*>(frame)->position; });
  }

  std::unique_ptr<preload::FrameTrails> trails_ = std::make_unique<preload::FrameTrails>();
};

TEST_F(FrameTrailsTest, ListsHashAlikeJustIfTheirPositionsAreEqual) {
  std::mt19937 random(1);
  std::vector<Frame> frames(8);
  std::vector<size_t> order = {0, 1, 2, 3, 4, 5, 6, 7};
  size_t size = 1;
  std::map<std::vector<uint64_t>, uint64_t> seen;
  std::set<uint64_t> hashes;
  for (int round = 0; round < 20'000; ++round) {
    // One small change at a time, so that most guesses are right or nearly so.
    if (round % 3 == 0) frames[random() % 8].position = 0x7f0000001000 + random() % 3 * 2;
    if (round % 3 == 1) size = 1 + random() % 8;
    if (round % 3 == 2) std::swap(order[random() % 8], order[random() % 8]);
    std::vector<uint64_t> positions;
    for (size_t i = 0; i < size; ++i) {
      frames[order[i]].previous = i + 1 < size ? &frames[order[i + 1]] : nullptr;
      positions.push_back(frames[order[i]].position);
    }
    const uint64_t hash = Hash(&frames[order[0]]);
    ASSERT_EQ(hash, seen.try_emplace(positions, hash).first->second);
    hashes.insert(hash);
  }
  EXPECT_EQ(hashes.size(), seen.size());
}

TEST_F(FrameTrailsTest, AFrameThatHasGoneIsNotRead) {
  for (size_t inner = 1; inner <= 4; ++inner) {
    void* page = mmap(nullptr, 1, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    std::vector<Frame> frames(inner);
    for (size_t i = 0; i + 1 < inner; ++i) frames[i].previous = &frames[i + 1];
    const uint64_t alone = Hash(frames.data());
    frames.back().previous = static_cast<Frame*>(page);
    EXPECT_NE(Hash(frames.data()), alone);
    mprotect(page, 1, PROT_NONE);
    frames.back().previous = nullptr;
    EXPECT_EQ(Hash(frames.data()), alone);
  }
}

TEST_F(FrameTrailsTest, FramesBeyondTheLimitDoNotCount) {
  std::vector<Frame> frames(kMostFrames + 1);
  for (size_t i = 0; i < frames.size(); ++i) frames[i].previous = &frames[(i + 1) % frames.size()];
  const uint64_t hash = Hash(frames.data());
  ++frames[kMostFrames].position;
  EXPECT_EQ(Hash(frames.data()), hash);
  ++frames[kMostFrames - 1].position;
  EXPECT_NE(Hash(frames.data()), hash);
}

}  // namespace
}  // namespace ncclspy::test
