#include <gmock/gmock.h>

#include "collector/sources/segment/reader.h"
#include "collector/sources/snapshot/snapshot.h"
#include "tests/collector/sources/segment_builder.h"

namespace ncclspy::testing {
namespace {

segment::Image ImageWithSteps() {
  segment::Image image = SampleImage(0, 3);
  AddSlowSteps(image);
  return image;
}

Process SavedAndRead(const std::string& segment) {
  const Evidence evidence = {{SegmentReader().ReadCopy(segment).value()}};
  return DecodeSnapshots(EncodeSnapshot(evidence), "saved").processes.at(0);
}

TEST(Timing, SurvivesASnapshotWithoutItsOpenWindow) {
  const Process process = SavedAndRead(SegmentBytes(ImageWithSteps()));
  const Times& times = process.timing->gpu;
  EXPECT_EQ(times.counted_by, CountedBy::kOptimizerSteps);
  ASSERT_EQ(times.latest.size(), 20);
  EXPECT_EQ(times.latest.back().wait, 100 * kMillisecond);
  EXPECT_EQ(times.sites.at(0).recent.size(), 3);
  EXPECT_EQ(process.stacks[times.sites[0].stack]->site, 11);
}

TEST(Timing, AWindowThatWasCopiedWhileBeingWidenedCountsOnce) {
  segment::Image image = ImageWithSteps();
  image.step_windows.push_back(image.step_windows[0]);
  image.step_windows.back().steps = 4;
  uint64_t steps = 0;
  const Process process = SavedAndRead(SegmentBytes(image));
  for (const StepTimes& window : process.timing->host.windows) steps += window.steps;
  EXPECT_EQ(steps, 20);
}

TEST(Timing, ASegmentFromBeforeItHasNoneAndKeepsItsShorterLinks) {
  using segment::SectionKind;
  segment::Image image = SampleImage(0, 3);
  AddStuckLink(image);
  image.links.erase(image.links.begin(), image.links.end() - 1);
  image.links[0].in_flight = 99;
  std::string bytes = SegmentBytes(image);
  auto* header = reinterpret_cast<segment::Header*>(bytes.data());
  header->section_count = static_cast<uint32_t>(SectionKind::kLinks);
  reinterpret_cast<segment::Section*>(header + 1)[header->section_count - 1].record_size = 72;
  const Process process = SavedAndRead(bytes);
  ASSERT_TRUE(process.memberships[0].transport);
  const LinkEnd link = process.memberships[0].transport->sends.at(0);
  EXPECT_EQ(link.done, 5);
  EXPECT_EQ(link.in_flight, 0);
  EXPECT_TRUE(process.timing->host.latest.empty());
}

}  // namespace
}  // namespace ncclspy::testing
