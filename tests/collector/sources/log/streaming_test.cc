#include <gtest/gtest.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <random>
#include <string>
#include <vector>

#include "collector/base/files.h"
#include "collector/sources/log/lines/anchor_set.h"
#include "collector/sources/log/lines/line_splitter.h"
#include "collector/sources/log/lines/plain_punctuation.h"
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

class ByteAtATime : public ByteStream {
 public:
  explicit ByteAtATime(std::string_view bytes) : bytes_(bytes) {}

 private:
  std::string_view Produce(size_t /*wanted*/) override {
    return bytes_.substr(std::min(next_++, bytes_.size()), 1);
  }

  std::string_view bytes_;
  size_t next_ = 0;
};

std::string DecodedByteByByte(std::string_view encoded) {
  ByteAtATime bytes(encoded);
  return std::string(TextDecoder(bytes).Peek(1000));
}

TEST(TextDecoder, DecodesUtf16GivenAByteAtATime) {
  EXPECT_EQ(DecodedByteByByte("\xfe\xff\0a\x25\x88\xd8\x3d\xde\x80"s), "a\u2588\U0001F680");
  EXPECT_EQ(DecodedByteByByte("\xff\xfez\0\x88\x25\x3d\xd8\x80\xde"s), "z\u2588\U0001F680");
}

TEST(TextDecoder, ReadsOnAfterHalfASurrogatePair) {
  EXPECT_EQ(DecodedByteByByte("\xfe\xff\0x\xd8\x3d\0y\xde\x80\0z\0"s), "xyz");
}

TEST(TextDecoder, DropsOnlyTheMarkFromOtherText) {
  EXPECT_EQ(DecodedByteByByte("\xef\xbb\xbfx\xff\0y"s), "x\xff\0y"s);
}

TEST(RestorePlainPunctuation, LeavesOtherCharactersAndInvalidBytes) {
  std::string text = "\u201cit\u2019s\u201d\u00a0\u2013 \u00e9\u2588\xff\xe2\x80";
  RestorePlainPunctuation(text);
  EXPECT_EQ(text, "\"it's\" - \u00e9\u2588\xff\xe2\x80");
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

TEST(LogReader, StartsAtAnOffset) {
  const std::string path = ::testing::TempDir() + "offset" + std::to_string(getpid()) + ".log";
  const std::string earlier = "RuntimeError: CUDA error: misaligned address\n";
  ASSERT_TRUE(WriteOutput(path, earlier + std::string(3 << 20, '\n') +
                                    "RuntimeError: No CUDA GPUs are available\n")
                  .ok());
  LogReader reader;
  EXPECT_TRUE(reader.ReadFile(path, earlier.size()).ok());
  std::remove(path.c_str());
  const Evidence evidence = reader.Finish();
  ASSERT_EQ(evidence.events.size(), 1U);
  EXPECT_EQ(evidence.events[0].code, Code::kCudaVisDev);
  EXPECT_EQ(evidence.events[0].line, (3U << 20) + 2);
}

}  // namespace
}  // namespace ncclspy
