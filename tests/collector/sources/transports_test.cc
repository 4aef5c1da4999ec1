#include <gmock/gmock.h>

#include "collector/sources/segment/reader.h"
#include "collector/sources/snapshot/snapshot.h"
#include "tests/collector/sources/segment_builder.h"

namespace ncclspy::testing {
namespace {

segment::Image StuckSenderImage() {
  segment::Image image = SampleImage(0, 3);
  AddStuckLink(image);
  return image;
}

Transport TransportIn(const segment::Image& image, size_t membership = 0) {
  const Process process = SegmentReader().ReadCopy(SegmentBytes(image)).value();
  const Evidence saved = DecodeSnapshots(EncodeSnapshot({{process}}), "saved");
  const Boxed<Transport>& transport = saved.processes.at(0).memberships.at(membership).transport;
  return transport ? *transport : Transport{};
}

Nanos StillTimeOfSend(const segment::Image& image) {
  const Transport transport = TransportIn(image);
  return transport.watched_until - transport.sends.at(0).moved;
}

TEST(Transports, CountsSurviveASnapshot) {
  const Transport transport = TransportIn(StuckSenderImage());
  EXPECT_THAT(transport.sends, ::testing::ElementsAre(::testing::FieldsAre(
                                   0, 1, 0, Pattern::kRing, 8, 5, 5, 5, 0, kSecond, 0)));
  EXPECT_TRUE(transport.has_running_kernel());
  EXPECT_EQ(transport.latest_collective(), 3);
  EXPECT_EQ(StillTimeOfSend(StuckSenderImage()), 20 * kSecond);
}

TEST(Transports, ALinkThatMovedSinceItWasLastDatedHasNotStoodStill) {
  segment::Image image = StuckSenderImage();
  ++image.links.back().counts[0];
  EXPECT_EQ(StillTimeOfSend(image), 0);
}

TEST(Transports, NeitherASuspensionNorTheTimeAfterAnAbortCounts) {
  segment::Image resumed = StuckSenderImage();
  resumed.process.links_checked = 2 * kSecond;
  EXPECT_EQ(StillTimeOfSend(resumed), kSecond);
  segment::Image aborted = StuckSenderImage();
  aborted.transports[0].ended = 4 * kSecond;
  EXPECT_EQ(StillTimeOfSend(aborted), 3 * kSecond);
}

TEST(Transports, CountersGoToTheCommunicatorThatWasBeingMade) {
  segment::Image image = StuckSenderImage();
  image.communicators.push_back(image.communicators[0]);
  image.communicators[0].ready = 1010;
  image.communicators[1].id = 2;
  image.communicators[1].created = 1020;
  EXPECT_EQ(TransportIn(image, 0).hash, 0);
  EXPECT_EQ(TransportIn(image, 1).hash, 9);
}

TEST(Transports, CountsThatWereInterruptedAreNotUsed) {
  segment::Image image = StuckSenderImage();
  image.process.profiling = segment::Profiling::kMaskChanged;
  const Process process = SegmentReader().ReadCopy(SegmentBytes(image)).value();
  EXPECT_FALSE(process.memberships[0].transport);
  EXPECT_THAT(process.losses, ::testing::Contains(::testing::HasSubstr("changed from outside")));
}

}  // namespace
}  // namespace ncclspy::testing
