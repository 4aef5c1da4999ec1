#include "collector/sources/snapshot/snapshot.h"

#include <gmock/gmock.h>

#include <random>

#include "collector/sources/pools.h"
#include "collector/sources/segment/reader.h"
#include "collector/sources/snapshot/fields.h"
#include "tests/collector/sources/segment_builder.h"
#include "tests/collector/sources/snapshot_blocks.h"

namespace ncclspy::testing {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

Evidence SampleEvidence(int rank = 0) {
  Process process = SegmentReader().ReadCopy(SegmentBytes(SampleImage(rank, 4))).value();
  process.unix_offset = -5;
  process.exit_status = 0;
  process.inspection = {RunState::kDiskWait, 0.25, std::nullopt, {{process.stacks[0], {7, 8}}}};
  process.memberships[0].global_ranks = std::make_shared<std::vector<int>>(std::vector{4, 9});
  process.memberships[0].peers = {{.peer = 1, .sends = {.issued = 6, .completed = 5}}};
  const Event event = {.code = Code::kCudaOom,
                       .text = {'a', '\0', '\xff'},
                       .ranks = {3, 1},
                       .traceback = process.stacks[0],
                       .job_of_process = KeyOf(process)};
  return {{process}, {event}, {"A gap."}};
}

Evidence Reread(const std::string& bytes) { return DecodeSnapshots(bytes, "saved"); }

struct AnyField {
  template <typename Field>
  operator Field() const;
};

template <typename Record, typename... Fields>
constexpr size_t DeclaredFields() {
  if constexpr (requires { Record{Fields{}..., AnyField{}}; }) {
    return DeclaredFields<Record, Fields..., AnyField>();
  }
  return sizeof...(Fields);
}

template <typename Record>
void ExpectAllFieldsStored() {
  size_t stored = 0;
  auto count = [&](const auto&... fields) { stored = sizeof...(fields); };
  Record record;
  snapshot::Fields(count, record);
  // Facets follow from the source, `packed` from the reading, and witnesses from folding events.
  constexpr size_t kDerived =
      requires { record.facets; } + requires { record.packed; } + std::is_same_v<Record, Event>;
  constexpr size_t kUnused = std::is_same_v<Record, Process> ? 1 : 0;
  EXPECT_EQ(stored + kDerived, DeclaredFields<Record>() + kUnused)
      << "add the new field to snapshot/fields.h: " << typeid(Record).name();
}

TEST(Snapshot, StoresEveryFieldOfTheModel) {
  []<typename... Records>(const std::tuple<Records...>&) {
    (ExpectAllFieldsStored<Records>(), ...);
  }(std::tuple<Process, Membership, Sequence, History, Histories, Digests, CallList::Chunk,
               PeerTraffic, SiteCount, Gpu, Launch, RankClaim, NcclError, Inspection, CurrentStack,
               Event, Circumstances, PythonException, SentSignal, Training, BackwardPass,
               ModuleTurn, Transport, LinkEnd, KernelCount, Timing, Times, StepTimes, SiteTimes,
               LaunchTotals>());
  EXPECT_EQ(DeclaredFields<Stack>(), DeclaredFields<snapshot::StoredStack>());
  EXPECT_EQ(DeclaredFields<Frame>(), DeclaredFields<snapshot::StoredFrame>());
}

TEST(Snapshot, GivesBackWhatWasSaved) {
  const Evidence saved = SampleEvidence();
  const Evidence read = Reread(EncodeSnapshot(saved));
  EXPECT_EQ(read.gaps, saved.gaps);
  const Process& process = read.processes.at(0);
  EXPECT_EQ(process.launch, saved.processes[0].launch);
  EXPECT_EQ(process.unix_offset, -5);
  EXPECT_EQ(process.exit_status, 0);
  EXPECT_EQ(process.inspection->cpu_cores, 0.25);
  EXPECT_EQ(*process.stacks[0], *saved.processes[0].stacks[0]);
  EXPECT_EQ(process.memberships.at(0).collectives, saved.processes[0].memberships[0].collectives);
  EXPECT_EQ(process.memberships[0].peers, saved.processes[0].memberships[0].peers);
  EXPECT_THAT(*process.memberships[0].global_ranks, ElementsAre(4, 9));
  EXPECT_EQ(read.events.at(0).text, saved.events[0].text);
  EXPECT_EQ(read.events[0].traceback, process.stacks[0]);
  EXPECT_EQ(EncodeSnapshot(read), EncodeSnapshot(saved));
}

TEST(Snapshot, GivesBackRandomCallsAcrossBlocks) {
  std::mt19937_64 random(2);
  const auto below = [&](int end) { return static_cast<uint8_t>(random() % end); };
  Evidence saved;
  for (int rank = 0; rank < 4; ++rank) {
    saved.Append(SampleEvidence());
    for (int i = 0; i < 8000; ++i) {
      Call call = {random() >> 8,
                   random(),
                   static_cast<Nanos>(random() >> 3),
                   static_cast<uint32_t>(random()),
                   below(2) ? 0 : kNoStack,
                   below(3) - 1,
                   0,
                   static_cast<uint16_t>(random()),
                   Op{below(29)},
                   DataType{below(13)},
                   Reduction{below(7)},
                   Outcome{below(5)},
                   Progress{below(5)},
                   below(256),
                   below(256)};
      call.result = below(128);
      call.from_graph = below(2);
      saved.processes.back().calls.Edit().push_back(call);
    }
  }
  const std::string bytes = EncodeSnapshot(saved);
  EXPECT_GT(UnsealSnapshot(bytes).size(), 4);
  const Evidence read = Reread(bytes);
  for (int i = 0; i < 4; ++i) EXPECT_TRUE(read.processes.at(i).calls == saved.processes[i].calls);
}

TEST(Snapshot, FilesShareTheirStacks) {
  Pools pools;
  const Evidence first = DecodeSnapshots(EncodeSnapshot(SampleEvidence(0)), "a", &pools);
  const Evidence second = DecodeSnapshots(EncodeSnapshot(SampleEvidence(1)), "b", &pools);
  EXPECT_EQ(first.processes.at(0).stacks[0], second.processes.at(0).stacks[0]);
}

TEST(Snapshot, EveryTruncationAndFlippedByteIsAGap) {
  const std::string sound = EncodeSnapshot(SampleEvidence());
  for (size_t at = 0; at < sound.size(); ++at) {
    std::string flipped = sound;
    flipped[at] ^= 4;
    for (const std::string& bytes : {sound.substr(0, at), flipped}) {
      const Evidence read = Reread(bytes);
      ASSERT_TRUE(read.empty()) << at;
      ASSERT_THAT(read.gaps, ElementsAre(HasSubstr("Skipped saved: ")));
    }
  }
}

TEST(Snapshot, ACutOneDoesNotHideThoseAfterIt) {
  const std::string sound = EncodeSnapshot({SampleEvidence().processes});
  const Evidence read = Reread(sound + sound.substr(0, 90) + sound + sound);
  EXPECT_EQ(read.processes.size(), 3);
  EXPECT_THAT(read.gaps, ElementsAre(HasSubstr("part 2 of saved")));
  const Evidence cut_in_detail = Reread(sound.substr(0, sound.size() - 5) + sound);
  EXPECT_EQ(cut_in_detail.processes.size(), 1);
  EXPECT_THAT(cut_in_detail.gaps, ElementsAre(HasSubstr("part 1 of saved")));
}

TEST(Snapshot, ANewerFormatIsNamed) {
  std::string bytes = EncodeSnapshot(SampleEvidence());
  bytes[offsetof(snapshot::Header, format_version)] = 3;
  EXPECT_THAT(Reread(bytes).gaps, ElementsAre(AllOf(HasSubstr("format 3"), HasSubstr("format 2"))));
}

TEST(Snapshot, PassesOverLaterFieldsAndBlocksAndDefaultsMissingFields) {
  std::vector<PlainBlock> blocks =
      UnsealSnapshot(EncodeSnapshot({.events = {{.code = Code::kGpuXid}}}));
  std::string& events = blocks.at(0).bytes;
  events[0] += 3;
  events += "\x02hi";
  events += "\x08\x07GPU_ECC";
  blocks.push_back({snapshot::BlockKind{99}, "later"});
  const Evidence read = Reread(SealSnapshot(blocks));
  ASSERT_EQ(read.events.size(), 2);
  EXPECT_EQ(read.events[0].code, Code::kGpuXid);
  EXPECT_EQ(read.events[1].code, Code::kGpuEcc);
  EXPECT_EQ(read.events[1].repeats, 1);
}

TEST(Snapshot, ABombIsRefused) {
  const std::string empty_records(1 << 20, '\0');
  const Evidence read = Reread(SealSnapshot({{snapshot::BlockKind::kProcesses, empty_records}}));
  EXPECT_THAT(read.gaps, ElementsAre(HasSubstr("limit of 64 MiB plus 256 times its size")));
}

TEST(Snapshot, EvidenceThatCompressesLikeABombStillOpens) {
  const Evidence saved = {.gaps = {std::string(80 << 20, 'x')}};
  EXPECT_TRUE(Reread(EncodeSnapshot(saved)).gaps == saved.gaps);
}

}  // namespace
}  // namespace ncclspy::testing
