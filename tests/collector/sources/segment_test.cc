#include <fcntl.h>
#include <gmock/gmock.h>
#include <unistd.h>

#include <atomic>
#include <ctime>
#include <random>
#include <thread>

#include "collector/base/files.h"
#include "collector/model/call_path.h"
#include "collector/sources/normalise.h"
#include "collector/sources/segment/reader.h"
#include "tests/collector/sources/segment_builder.h"

namespace ncclspy::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

Process ReadImage(const segment::Image& image, SegmentDetail detail = SegmentDetail::kSymbols) {
  return SegmentReader().ReadCopy(SegmentBytes(image), detail).value();
}

std::string SegmentProblem(const std::string& bytes) {
  return std::string(SegmentReader().ReadCopy(bytes).status().message());
}

TEST(Segment, ShowsCallsWithTheirStacksAndHistory) {
  const Process process = ReadImage(SampleImage(1, 3));
  EXPECT_EQ(process.host, "node1");
  EXPECT_EQ(process.launch.torch, (RankClaim{1, 2}));
  EXPECT_THAT(process.settings, ElementsAre(std::pair("NCCL_DEBUG", "WARN")));
  ASSERT_EQ(process.calls.size(), 3);
  EXPECT_EQ(Describe(process.calls[2]), "AllReduce 256 x float32 sum");
  const Stack& stack = *process.StackOf(process.calls[2]);
  EXPECT_EQ(DescribeSite(stack), "train.py:7 step");
  EXPECT_EQ(FormatLocation(stack.native.at(0)), "libtrain.so+0x1234");
  const Membership& membership = process.memberships.at(0);
  EXPECT_EQ(membership.collectives.issued, 3);
  EXPECT_EQ(membership.collectives.arguments().At(3)->count, 256);
  EXPECT_THAT(membership.site_counts, ElementsAre(SiteCount{0, 3}));
}

TEST(Segment, ReadsTheLongerRecordsOfALaterRelease) {
  const segment::Image image = SampleImage(0, 3);
  EXPECT_EQ(SegmentReader().ReadCopy(SegmentBytes(image, 24))->calls, ReadImage(image).calls);
}

TEST(Segment, BothFormatsGiveTheSameFrames) {
  segment::Image lists = SampleImage(0, 1);
  lists.python_frames.resize(20'000, {.line = 9, .function = 1, .file = 6});
  lists.python_frames[200].line = 8;
  segment::Image chains = lists;
  lists.python_lists = std::string("\0\x9f\x9c\x01\xc8\x01\x01\0", 8);  // 19,999, 200, 1
  chains.format_version = 1;
  chains.stacks[1].python = 19'999;
  chains.python_frames[19'999].caller = 200;
  chains.python_frames[200].caller = 1;
  const Stack stack = *ReadImage(lists).stacks[0];
  const auto at_line = [](int line) { return ::testing::Field(&Frame::line, line); };
  EXPECT_THAT(stack.python, ElementsAre(at_line(9), at_line(8), at_line(7)));
  EXPECT_EQ(*ReadImage(chains).stacks[0], stack);
}

TEST(Segment, TheUnusedEndOfASectionIsNotRead) {
  segment::Image image = SampleImage(0, 1);
  image.sequences.resize(30'000);
  image.strings.resize(1 << 20);
  const std::string bytes = SegmentBytes(image);
  size_t read = 0;
  const auto read_at = [&](uint64_t offset, size_t size, void* out) {
    read += size;
    return bytes.copy(static_cast<char*>(out), size, offset) == size;
  };
  EXPECT_EQ(segment::File(read_at, bytes.size()).Copy(false).sequences.size(), 1);
  EXPECT_LT(read, bytes.size() / 20);
}

TEST(Segment, DropsASlotThatWasBeingFilled) {
  segment::Image image = SampleImage(0, 3);
  image.calls[1].version = 3;
  const Process process = ReadImage(image);
  ASSERT_EQ(process.calls.size(), 2);
  EXPECT_EQ(process.calls[1].index, 3);
}

TEST(Segment, DropsASlotThatIsReusedDuringTheCopy) {
  segment::Image image = SampleImage(0, 3);
  std::string bytes = SegmentBytes(image);
  const size_t slot =
      bytes.find(reinterpret_cast<char*>(&image.calls[1]), 0, sizeof(segment::Call));
  const auto read_at = [&](uint64_t offset, size_t size, void* out) {
    bytes.copy(static_cast<char*>(out), size, offset);
    if (offset <= slot && slot < offset + size) bytes[slot] += 2;
    return true;
  };
  const segment::Image copy = segment::File(read_at, bytes.size()).Copy(false);
  ASSERT_EQ(copy.calls.size(), 2);
  EXPECT_EQ(copy.calls[1].index, 3);
}

TEST(Segment, AFileThatShrinksDuringTheCopyIsCutShort) {
  const std::string bytes = SegmentBytes(SampleImage(0, 3));
  int reads = 0;
  const auto read_at = [&](uint64_t offset, size_t size, void* out) {
    return ++reads < 6 && bytes.copy(static_cast<char*>(out), size, offset) == size;
  };
  const segment::File file(read_at, bytes.size());
  EXPECT_THROW(file.Copy(false), BadInput);
}

TEST(Segment, CallsAheadOfTheCountersRaiseThem) {
  segment::Image image = SampleImage(0, 5);
  image.sequences[0].issued = image.sequences[0].accepted = 3;
  const Sequence sequence = ReadImage(image).memberships[0].collectives;
  EXPECT_EQ(sequence.issued, 5);
  EXPECT_EQ(sequence.arguments().exact_through, 3);
}

TEST(Segment, AFailedCallGivesItsIndexBack) {
  segment::Image image = SampleImage(0, 3);
  image.sequences[0].issued = image.sequences[0].accepted = 2;
  image.calls[2].state = segment::CallState::kFailed;
  image.calls[2].result = 4;
  const Process process = ReadImage(image);
  EXPECT_EQ(process.memberships[0].collectives.issued, 2);
  EXPECT_EQ(process.calls[2].index, 0);
  EXPECT_EQ(process.calls[2].result, 4);
}

TEST(Segment, AThreadsCallAppearsOnceWhetherOrNotTheRingHasIt) {
  segment::Image image = SampleImage(0, 3);
  image.calls[2].state = segment::CallState::kInCall;
  image.thread_calls = {image.calls[2]};
  EXPECT_EQ(ReadImage(image).calls.size(), 3);
  const Process counters = ReadImage(image, SegmentDetail::kCounters);
  ASSERT_EQ(counters.calls.size(), 1);
  EXPECT_EQ(counters.calls[0].outcome, Outcome::kInCall);
  EXPECT_TRUE(counters.stacks.empty());
}

TEST(Segment, ACallWithoutPythonFramesShowsTheEarlierOnes) {
  segment::Image image = SampleImage(0, 2);
  image.calls[1].stack = 2;
  image.calls[1].earlier_python_stack = 1;
  const Process process = ReadImage(image);
  const Stack& stack = *process.StackOf(process.calls[1]);
  EXPECT_EQ(stack.site, 22);
  EXPECT_THAT(DescribeSite(stack), HasSubstr("after train.py:7"));
}

TEST(Segment, ACallOfAutogradsShowsTheFramesThatCalledBackwardAndNotTheEarlierOnes) {
  using namespace std::string_literals;
  segment::Image image = SampleImage(0, 2);
  image.python_frames.push_back({.line = 9, .function = 1, .file = 6});
  image.python_lists += "\2\0"s;
  image.stacks.push_back({.version = 2, .site = 33, .python = 3});
  image.stacks.push_back({.version = 2, .backward = 3, .site = 44, .python = 1});
  image.stacks[2].backward = 3;
  image.calls[0].stack = 4;
  image.calls[1].stack = 2;
  image.calls[1].earlier_python_stack = 1;
  const Process process = ReadImage(image);
  const auto line = [](int number) { return ::testing::Field(&Frame::line, number); };
  EXPECT_THAT(process.StackOf(process.calls[0])->python, ::testing::ElementsAre(line(7), line(9)));
  EXPECT_EQ(DescribeSite(*process.StackOf(process.calls[1])), "train.py:9 step");
}

TEST(Segment, GpuMarkersGiveEachCallItsProgress) {
  segment::Image image = SampleImage(0, 4);
  for (auto& call : image.calls) call.flags = segment::kGpuTracked;
  image.process.gpu_tracking = segment::GpuTracking::kOn;
  image.gpu_progress = {{.version = 2,
                         .communicator = 1,
                         .stream = 1,
                         .marked = 1300,
                         .finished = 1100,
                         .started = 1200}};
  std::vector<Progress> progress;
  for (const Call& call : ReadImage(image).calls) progress.push_back(call.progress);
  EXPECT_THAT(progress, ElementsAre(Progress::kDone, Progress::kStarted, Progress::kQueued,
                                    Progress::kUnknown));
  EXPECT_EQ(ReadImage(image).memberships[0].collectives.completed, 1);

  image.process.gpu_tracking = segment::GpuTracking::kFailed;
  EXPECT_EQ(ReadImage(image).calls[0].progress, Progress::kUnknown);
}

TEST(Segment, FollowsABlockSizeThatDoubledDuringTheCopy) {
  segment::Image image = SampleImage(0, 17);
  image.sequences[0].block_size = 4;
  for (const uint64_t index : {16, 8, 24}) {
    image.checkpoints.push_back({.version = 2, .sequence = 1, .prefix = {{index, 0}, index}});
  }
  const History history = ReadImage(image).memberships[0].collectives.arguments();
  EXPECT_EQ(history.block_size, 8);
  EXPECT_THAT(history.prefix_hashes, ElementsAre(8, 16));
}

TEST(Segment, PyTorchsCommunicatorsGetTheNamesThatPeopleUse) {
  const auto label = [](const std::string& recorded) {
    segment::Image image = SampleImage(0, 1);
    recorded.copy(image.communicators[0].name, recorded.size());
    return ReadImage(image).memberships[0].name;
  };
  EXPECT_EQ(label("default_pg:0"), "world");
  EXPECT_EQ(label("undefined:12"), "group 12");
  EXPECT_EQ(label("mesh_tp:99d2fa1eca94c107"), "mesh_tp");
  EXPECT_EQ(label("stage:last"), "stage:last");
}

TEST(Segment, NamesWhatWasLost) {
  segment::Image image = SampleImage(0, 1);
  image.process.losses[segment::kCommunicatorsDropped] = 2;
  const Process process = ReadImage(image);
  EXPECT_THAT(process.losses, ElementsAre(HasSubstr("NCCLSPY_SEGMENT_SIZE")));
  EXPECT_TRUE(process.memberships_incomplete);
}

TEST(Segment, ReadsEachLaunchersVariables) {
  segment::Image image = SampleImage(0, 1);
  SetEnvironment(image, {"SLURM_JOB_ID=81", "SLURM_PROCID=1", "SLURM_NTASKS=2",
                         "SLURM_RESTART_COUNT=1", "OMPI_COMM_WORLD_RANK=5",
                         "OMPI_COMM_WORLD_SIZE=8", "MASTER_ADDR=a", "MASTER_PORT=29500", "RANK=x"});
  EXPECT_EQ(ReadImage(image).launch, (Launch{.job_id = "81",
                                             .master = "a:29500",
                                             .restart_count = 1,
                                             .mpi = {5, 8},
                                             .slurm = {1, 2}}));
  SetEnvironment(image, {"TORCHELASTIC_RUN_ID=none"});
  EXPECT_EQ(ReadImage(image).launch, Launch());
}

TEST(Segment, SaysWhyItCannotBeRead) {
  std::string bytes = SegmentBytes(SampleImage(0, 3));
  for (size_t size = 0; size < bytes.size(); size += 7) {
    EXPECT_EQ(SegmentProblem(bytes.substr(0, size)), "it is cut short");
  }
  bytes[sizeof(segment::Header) + offsetof(segment::Section, capacity) + 7] = 0x7f;
  EXPECT_THAT(SegmentProblem(bytes), HasSubstr("corrupt"));
  bytes[offsetof(segment::Header, format_version)] = 3;
  EXPECT_THAT(SegmentProblem(bytes), HasSubstr("format 3, and this ncclspy reads formats up to 2"));
}

TEST(Segment, CorruptionNeverLeavesAnIndexOutOfRange) {
  const std::string sound = SegmentBytes(SampleImage(0, 6));
  std::mt19937 random(1);
  for (int round = 0; round < 2000; ++round) {
    std::string bytes = sound;
    for (int i = 0; i < 12; ++i) bytes[random() % bytes.size()] = static_cast<char>(random());
    const auto process = SegmentReader().ReadCopy(bytes, SegmentDetail::kCalls);
    if (!process.ok()) continue;
    for (const Call& call : process->calls) {
      ASSERT_TRUE(call.stack == kNoStack || call.stack < process->stacks.size());
      ASSERT_TRUE(call.membership == kNoMembership ||
                  call.membership < process->memberships.size());
    }
  }
}

TEST(Segment, TheFallbackFolderIsScannedUnlessOneIsChosen) {
  const std::string uid = std::to_string(geteuid());
  setenv("NCCLSPY_DIR", "/chosen", 1);
  EXPECT_THAT(SegmentFolders(), ElementsAre("/chosen"));
  unsetenv("NCCLSPY_DIR");
  EXPECT_THAT(SegmentFolders(), ElementsAre("/dev/shm/ncclspy-" + uid, "/tmp/ncclspy-" + uid));
}

class SegmentLiveness : public ::testing::Test {
 protected:
  void SetUp() override { ASSERT_TRUE(WriteOutput(path_, SegmentBytes(image_)).ok()); }
  void TearDown() override { unlink(path_.c_str()); }
  Process Read() { return SegmentReader().Read({path_}).processes.at(0); }

  segment::Image image_ = SampleImage(0, 1);
  std::string path_ = ::testing::TempDir() + "liveness-" + std::to_string(getpid()) + ".segment";
};

TEST_F(SegmentLiveness, ALockMeansAliveThoughTheHeartbeatHasStopped) {
  {
    const UniqueFd writer(open(path_.c_str(), O_RDWR));
    struct flock lock = {.l_type = F_WRLCK};
    ASSERT_EQ(fcntl(writer.get(), F_OFD_SETLK, &lock), 0);
    EXPECT_EQ(Read().liveness, Liveness::kAlive);
  }
  EXPECT_EQ(Read().liveness, Liveness::kDead);
  EXPECT_EQ(Read().last_alive, 9000);
}

TEST_F(SegmentLiveness, AHeartbeatMeansAliveThoughTheLockWasDropped) {
  std::atomic<bool> stop = false;
  const UniqueFd writer(open(path_.c_str(), O_RDWR));
  const auto beat = [&] {
    timespec now;
    clock_gettime(CLOCK_REALTIME, &now);  // The sample's clock is Unix time: its offset is 0.
    const Nanos beat_and_interval[] = {now.tv_sec * kSecond + now.tv_nsec, kSecond};
    const off_t process =
        sizeof(segment::Header) + segment::kSectionCount * sizeof(segment::Section);
    EXPECT_GT(pwrite(writer.get(), beat_and_interval, sizeof beat_and_interval, process), 0);
  };
  beat();
  std::thread heart([&] {
    for (; !stop; usleep(5000)) beat();
  });
  EXPECT_EQ(Read().liveness, Liveness::kAlive);
  stop = true;
  heart.join();
  EXPECT_EQ(Read().liveness, Liveness::kDead);
}

TEST_F(SegmentLiveness, AnExitHasItsStatusAndTime) {
  image_.process.ending = segment::Ending::kExit;
  image_.process.exit_status = 3;
  image_.process.ended = 8500;
  SetUp();
  const Process process = Read();
  EXPECT_EQ(process.liveness, Liveness::kExited);
  EXPECT_EQ(process.exit_status, 3);
  EXPECT_EQ(process.last_alive, 8500);
}

TEST_F(SegmentLiveness, APauseShowsEvenIfTheProcessExitsBeforeItsNextBeat) {
  image_.process.longest_beat_interval = 2 * kSecond;
  SetUp();
  EXPECT_EQ(Read().longest_pause, 2 * kSecond);
  image_.process.ending = segment::Ending::kExit;
  image_.process.ended = image_.process.heartbeat + 5 * kSecond;
  SetUp();
  EXPECT_EQ(Read().longest_pause, 5 * kSecond);
  image_.process.longest_beat_interval = segment::kNoHeartbeat;
  SetUp();
  EXPECT_EQ(Read().longest_pause, 0);
}

}  // namespace
}  // namespace ncclspy::testing
