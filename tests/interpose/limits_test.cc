// Full tables, many threads, sudden death and long runs.
#include <sys/mman.h>
#include <sys/wait.h>

#include <atomic>
#include <csignal>
#include <filesystem>
#include <fstream>
#include <random>
#include <thread>

#include "tests/interpose/other_nccl.h"
#include "tests/interpose/stacks/shapes.h"
#include "tests/interpose/training_loop.h"

namespace ncclspy::test {
namespace {

void CreateAndDestroy(int communicators) {
  UseFreeCalls();
  ncclComm_t lasting = Solo();
  Sum(lasting, 5);
  const auto warnings = WarningsOf([&] {
    for (int i = 0; i < communicators; ++i) {
      ncclComm_t comm = Solo();
      Sum(comm, 1 + i);
      ncclSend(&i, 1, ncclInt32, 0, comm, nullptr);
      SIM_CHECK(ncclCommDestroy(comm));
    }
  });
  EXPECT_THAT(warnings, IsEmpty());
  const Recording recording;
  EXPECT_EQ(recording.DecodeCounts(recording.SequenceOf(1)), std::vector<uint64_t>{5});
  EXPECT_EQ(recording.DecodeCounts(recording.SequenceOf(communicators + 1)),
            std::vector<uint64_t>(1, communicators));
  Process process = recording.process();
  EXPECT_EQ(
      std::exchange(process.losses[kCommunicatorsRecycled], 0) + recording.Communicators().size(),
      communicators + 1);
  process.losses[kSiteTimesDropped] = 0;  // Those records make way only as steps go by.
  EXPECT_THAT(process.losses, testing::Each(0));
}

TEST(Limits, EndedCommunicatorsMakeWayAndLiveOnesStay) {
  setenv("NCCLSPY_SEGMENT_SIZE", "256K", 1);
  CreateAndDestroy(200);
}

TEST(Endurance, TenThousandCommunicators) { CreateAndDestroy(10'000); }

TEST(Limits, TooManyLiveCommunicatorsAreCountedAsLost) {
  setenv("NCCLSPY_SEGMENT_SIZE", "256K", 1);
  const auto warnings = WarningsOf([] {
    for (int i = 0; i < 50; ++i) SIM_CHECK(Sum(Solo()));
  });
  EXPECT_THAT(warnings, ElementsAre(HasSubstr("NCCLSPY_SEGMENT_SIZE")));
  const Recording recording;
  const Process process = recording.process();
  EXPECT_EQ(process.losses[kCommunicatorsDropped] + recording.Communicators().size(), 50);
  EXPECT_EQ(process.losses[kCallsOnUnknownHandle], process.losses[kCommunicatorsDropped]);
}

TEST(Limits, ADeepStackIsCutAndSaysSo) {
  static const OtherNccl other;
  CallThrough(std::vector<Link>(1000), [](const preload::FrameState&) { other.Broadcast(); });
  const Recording recording;
  const Stack& stack =
      recording.Array<Stack>(SectionKind::kStacks)[recording.DataCalls().at(0).stack];
  EXPECT_EQ(stack.flags, kNativeTruncated);
}

void CallFromDistinctStacks(uint32_t stacks) {
  static const OtherNccl other;
  const auto warnings = WarningsOf([&] {
    for (uint32_t number = 0; number < stacks; ++number) {
      std::vector<Link> links;
      links.reserve(9);
      for (int digit = 0; digit < 9; ++digit)
        links.push_back({static_cast<Shape>(number >> 2 * digit & 3)});
      CallThrough(links, [](const preload::FrameState&) { other.Broadcast(); });
    }
  });
  EXPECT_THAT(warnings, ElementsAre(HasSubstr("stack table is full")));
  const Recording recording;
  EXPECT_EQ(recording.SequenceOf(1).accepted, stacks);
  EXPECT_EQ(recording.Slots<Stack>(SectionKind::kStacks).size() +
                recording.process().losses[kStacksDropped],
            stacks + 1);
}

TEST(Limits, StacksBeyondTheTableAreCountedAsLost) {
  setenv("NCCLSPY_SEGMENT_SIZE", "256K", 1);
  CallFromDistinctStacks(1000);
}

TEST(Endurance, AHundredThousandDistinctStacks) { CallFromDistinctStacks(100'000); }

// Irregular enough to keep departures and checkpoints changing.
uint64_t CountAt(uint64_t index) { return 1 + index % 5 + (Mix(0, index) % 64 == 0 ? 7 : 0); }

// What must hold at every instant for a communicator whose calls follow CountAt.
void ExpectConsistent(const Recording& recording, uint32_t communicator) {
  const Sequence sequence = recording.SequenceOf(communicator);
  EXPECT_GE(sequence.issued, sequence.accepted);
  const std::vector<uint64_t> counts = recording.DecodeCounts(sequence);
  if (sequence.inexact_from[kArguments] == 0) {
    EXPECT_EQ(counts.size(), sequence.accepted);
  }
  for (size_t i = 0; i < counts.size(); ++i) ASSERT_EQ(counts[i], CountAt(i + 1));
  for (const Call& call : recording.Slots<Call>(SectionKind::kCalls)) {
    if (call.communicator != communicator || !IsCollective(call.op)) continue;
    ASSERT_EQ(call.count, CountAt(call.index));
    ASSERT_TRUE(call.state != CallState::kAccepted || call.returned >= call.entered);
  }
}

TEST(Threads, ManyWritersLeaveALiveReaderAConsistentView) {
  UseFreeCalls();
  constexpr uint32_t kWriters = 8;
  constexpr uint64_t kCalls = 20'000;
  ncclComm_t shared = Solo();
  std::vector<ncclComm_t> comms(kWriters);
  for (ncclComm_t& comm : comms) comm = Solo();
  std::atomic<uint32_t> finished = 0;
  std::vector<std::jthread> writers;
  writers.reserve(kWriters);
  for (ncclComm_t comm : comms) {
    writers.emplace_back([&, comm] {
      for (uint64_t index = 1; index <= kCalls; ++index) {
        Sum(comm, CountAt(index));
        if (index % 10 == 0) Sum(shared);
        if (index % 500 != 0) continue;
        ncclResult_t status;
        ncclCommGetAsyncError(comms[0], &status);
        ncclComm_t brief = Solo();
        Sum(brief);
        ncclCommAbort(brief);
        usleep(2000);
      }
      ++finished;
    });
  }
  const Recording recording;
  for (uint32_t i = 0; finished < kWriters; ++i) ExpectConsistent(recording, 2 + i % kWriters);
  for (uint32_t i = 0; i < kWriters; ++i) EXPECT_EQ(recording.SequenceOf(2 + i).accepted, kCalls);
  EXPECT_EQ(recording.SequenceOf(1).accepted, kWriters * kCalls / 10);
}

void KillAtRandomMoments(int kills) {
  setenv("NCCLSPY_SEGMENT_SIZE", "256K", 1);
  auto& returned = *static_cast<std::atomic<uint64_t>*>(
      mmap(nullptr, sizeof(uint64_t), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0));
  std::mt19937 random(1);
  for (int round = 0; round < kills && !testing::Test::HasFailure(); ++round) {
    std::filesystem::remove_all(SegmentFolder());
    returned = 0;
    const pid_t child = fork();
    if (child == 0) {
      for (const OtherNccl other;; ++returned) other.Broadcast(CountAt(returned + 1));
    }
    // A quarter of the kills land while the segment is being made.
    while (round % 4 != 0 && returned == 0) usleep(100);
    usleep(random() % (round % 4 != 0 ? 500 : 2500));
    kill(child, SIGKILL);
    waitpid(child, nullptr, 0);
    if (returned == 0 && SegmentPaths().empty()) continue;

    const Recording recording;
    ExpectConsistent(recording, 1);
    const Sequence sequence = recording.SequenceOf(1);
    ASSERT_LE(sequence.accepted - returned, 1);
    if (returned == 0) continue;
    EXPECT_EQ(sequence.latest[sequence.accepted % 2].index, sequence.accepted);
    EXPECT_EQ(recording.CheckpointsOf(sequence).size(), sequence.accepted / sequence.block_size);
    EXPECT_TRUE(
        std::ranges::any_of(recording.Slots<Call>(SectionKind::kCalls), [&](const Call& call) {
          return call.index == returned && call.state == CallState::kAccepted;
        }));
  }
}

TEST(Limits, SuddenDeathLosesNoReturnedCall) { KillAtRandomMoments(40); }
TEST(Endurance, AThousandSuddenDeaths) { KillAtRandomMoments(1000); }

TEST(Endurance, AHundredMillionCallsStayExactInFixedMemory) {
  const auto pages = [] {
    std::pair<long, long> mapped_and_resident;
    std::ifstream("/proc/self/statm") >> mapped_and_resident.first >> mapped_and_resident.second;
    return mapped_and_resident;
  };
  const OtherNccl other;
  uint64_t calls = 0;
  std::pair<long, long> early = pages();
  RunTrainingLoop(680'000, [&](uint32_t count) {
    other.Broadcast(count);
    // Resident memory grows by about ten pages in all, most of them before this call.
    if (++calls == 20'000'000) early = pages();
  });
  EXPECT_EQ(pages().first, early.first);
  EXPECT_LE(pages().second, early.second + 8);
  const Sequence sequence = Recording().SequenceOf(1);
  EXPECT_GT(calls, 100'000'000);
  EXPECT_EQ(sequence.accepted, calls);
  EXPECT_THAT(sequence.inexact_from, testing::Each(0));
}

}  // namespace
}  // namespace ncclspy::test
