#include <gtest/gtest.h>
#include <unistd.h>

#include <cstdio>
#include <random>
#include <string>
#include <vector>

#include "collector/base/files.h"
#include "collector/sources/log/lines/anchor_set.h"
#include "collector/sources/log/lines/line_splitter.h"
#include "collector/sources/log/lines/scanning.h"
#include "collector/sources/log/lines/text_decoder.h"
#include "collector/sources/log/log_reader.h"

namespace ncclspy {
namespace {

using namespace std::string_literals;

TEST(AnchorSet, AgreesWithAPlainSearch) {
  std::mt19937 random(5);
  const auto letters = [&](size_t count) {
    std::string text;
    while (text.size() < count) text += "ab"[random() % 2];
    return text;
  };
  std::vector<std::string> anchors(40);
  for (std::string& anchor : anchors) anchor = letters(AnchorSet::kShortestAnchor + random() % 3);
  const AnchorSet set(anchors);
  std::vector<int> found;
  for (int trial = 0; trial < 500; ++trial) {
    std::string text = letters(random() % 60);
    std::vector<int> expected;
    for (int i = 0; i < static_cast<int>(anchors.size()); ++i) {
      if (Holds(text, anchors[i])) expected.push_back(i);
    }
    for (char& letter : text) letter -= random() % 2 * ('a' - 'A');
    set.Find(text, found);
    ASSERT_EQ(found, expected) << text;
  }
}

TEST(TextDecoder, DecodesUtf16GivenAByteAtATime) {
  std::string bytes = "\xfe\xff"s;
  std::string expected;
  for (int i = 0; i < 30; ++i) {
    bytes += "\0a\x25\x88\xd8\x3d\xde\x80"s;
    expected += "a\u2588\U0001F680";
  }
  std::string text;
  TextDecoder decoder([&](std::string_view piece) { text += piece; });
  for (const char& byte : bytes) decoder.Feed({&byte, 1});
  decoder.Finish();
  EXPECT_EQ(text, expected);
}

TEST(LineSplitter, NumbersLinesAcrossBlocksAndBoundsHugeOnes) {
  std::string text;
  for (int number = 1; number <= 60'000; ++number) text += std::to_string(number) + "\r\n";
  text += std::string(3 << 20, 'x') + "\n60002";
  size_t numbered = 0;
  LineSplitter splitter(1, [&](const LogLine& line) {
    EXPECT_LE(line.text.size(), 1U << 18);
    numbered += NumberIn<uint64_t>(line.text) == line.number;
  });
  splitter.Feed(text);
  splitter.Finish();
  EXPECT_EQ(numbered, 60'001U);
}

TEST(Quotable, GivesPrintableUtf8) {
  EXPECT_EQ(Quotable("  a\xff\x1b\xed\xa0\x80 \u00e9\t"), "a????? \u00e9");
}

TEST(LogReader, StartsAtAnOffsetAndReportsProgress) {
  const std::string path = ::testing::TempDir() + "offset" + std::to_string(getpid()) + ".log";
  const std::string earlier = "RuntimeError: CUDA error: misaligned address\n";
  ASSERT_TRUE(WriteOutput(path, earlier + std::string(3 << 20, '\n') +
                                    "RuntimeError: No CUDA GPUs are available\n")
                  .ok());
  std::vector<uint64_t> progress;
  LogReader reader([&](const std::string&, uint64_t done, uint64_t) { progress.push_back(done); });
  EXPECT_TRUE(reader.ReadFile(path, earlier.size()).ok());
  std::remove(path.c_str());
  const Evidence evidence = reader.Finish();
  ASSERT_EQ(evidence.events.size(), 1U);
  EXPECT_EQ(evidence.events[0].code, Code::kCudaVisDev);
  EXPECT_EQ(evidence.events[0].line, (3U << 20) + 2);
  EXPECT_EQ(progress, (std::vector<uint64_t>{1 << 20, 2 << 20, 3 << 20}));
}

}  // namespace
}  // namespace ncclspy
