// What a new segment's process deletes, and what it must not.
#include <sys/stat.h>

#include <filesystem>
#include <fstream>

#include "tests/interpose/other_nccl.h"

namespace ncclspy::test {
namespace {

namespace fs = std::filesystem;
using testing::IsSupersetOf;
using testing::UnorderedElementsAre;

struct EndedProcess {
  const char* slurm_job = "1";
  const char* launch_rank = nullptr;
  uint64_t key = 0;  // Of its communicator, in which it is `rank`. 0 for one of its own.
  int rank = 0;
  int exit_status = 0;
  int minutes_ago = 0;
};

template <typename Record>
void ChangeFirstRecord(const std::string& path, SectionKind kind,
                       const std::function<void(Record&)>& change) {
  const Recording recording(path);
  Record record = *recording.Array<Record>(kind);
  change(record);
  std::fstream file(path, std::ios::in | std::ios::out | std::ios::binary);
  file.seekp(static_cast<std::streamoff>(recording.section(kind).offset));
  file.write(reinterpret_cast<const char*>(&record), sizeof(record));
}

void SetMembership(const std::string& path, uint64_t key, int rank) {
  ChangeFirstRecord<Communicator>(path, SectionKind::kCommunicators, [&](Communicator& record) {
    record.key = key;
    record.rank = rank;
  });
}

// A sparse tail makes the segment count as 100 MiB, so two fit the bound.
std::string LeaveSegment(const EndedProcess& ended) {
  const std::string folder = SegmentFolder();
  StatusOfChild([&] {
    setenv("NCCLSPY_DIR", (folder + "/new").c_str(), 1);
    setenv("NCCLSPY_SEGMENT_SIZE", "256K", 1);
    setenv("SLURM_JOB_ID", ended.slurm_job, 1);
    ended.launch_rank != nullptr ? setenv("RANK", ended.launch_rank, 1) : unsetenv("RANK");
    const OtherNccl other;
    _exit(ended.exit_status);
  });
  const std::string made = fs::directory_iterator(folder + "/new")->path();
  if (ended.key != 0) SetMembership(made, ended.key, ended.rank);
  std::ostringstream path;
  ChangeFirstRecord<Process>(made, SectionKind::kProcess, [&](Process& process) {
    process.unix_offset -= ended.minutes_ago * 60'000'000'000;
    path << folder << "/" << process.host << "-" << process.pid << "-" << std::hex
         << process.started + process.unix_offset << kFileSuffix;
  });
  fs::rename(made, path.str());
  fs::resize_file(path.str(), 100 << 20);
  return path.str();
}

// Returns the segments that it leaves, but for its own.
std::vector<std::string> RunNextJob() {
  const std::vector<std::string> before = SegmentPaths();
  StatusOfChild([] {
    setenv("SLURM_JOB_ID", "next", 1);
    const OtherNccl next;
  });
  std::vector<std::string> left = SegmentPaths();
  std::erase_if(left,
                [&](const std::string& path) { return std::ranges::count(before, path) == 0; });
  return left;
}

void MakeOld(const fs::path& path) {
  fs::last_write_time(path, fs::last_write_time(path) - std::chrono::hours(1));
}

TEST(Pruning, TheOldestJobsGoWholeButNotTheLatestFailure) {
  LeaveSegment({.exit_status = 1, .minutes_ago = 60});
  const std::string failed = LeaveSegment({.key = 5, .exit_status = 1, .minutes_ago = 50});
  const std::string its_peer = LeaveSegment({.key = 5, .rank = 1, .minutes_ago = 50});
  LeaveSegment({.key = 6, .minutes_ago = 40});
  LeaveSegment({.key = 6, .rank = 1, .minutes_ago = 40});
  EXPECT_THAT(RunNextJob(), UnorderedElementsAre(failed, its_peer));
}

TEST(Pruning, NothingGoesWithinTheBound) {
  LeaveSegment({.minutes_ago = 60});
  LeaveSegment({.minutes_ago = 50});
  EXPECT_THAT(RunNextJob(), SizeIs(2));
}

TEST(Pruning, TheNewSegmentCountsTowardsTheBound) {
  LeaveSegment({.minutes_ago = 60});
  const std::string newer = LeaveSegment({.minutes_ago = 50});
  fs::resize_file(newer, 150 << 20);
  EXPECT_THAT(RunNextJob(), ElementsAre(newer));
}

TEST(Pruning, ARankThatDiedBeforeThisOneStartedStays) {
  const std::vector<std::string> peers = {LeaveSegment({.launch_rank = "1"}),
                                          LeaveSegment({.launch_rank = "2"}),
                                          LeaveSegment({.launch_rank = "3"})};
  setenv("SLURM_JOB_ID", "1", 1);
  setenv("RANK", "0", 1);
  const OtherNccl self;
  EXPECT_THAT(SegmentPaths(), IsSupersetOf(peers));
}

TEST(Pruning, OnlyWhatIsProvablyOursGoes) {
  const fs::path ours = LeaveSegment({.minutes_ago = 60});
  fs::resize_file(ours, 256 << 10);
  const std::string stem = ours.parent_path() / ours.stem();
  const std::string host = SegmentFolder() + "/" + Recording(ours).process().host;
  std::vector<std::string> theirs;
  for (const std::string& path :
       {host + "-model.partial", host + "-1-1.partial", host + "-1-1.segment", stem + ".partial"}) {
    std::ofstream(theirs.emplace_back(path)) << "a download";
  }
  std::ofstream(theirs.emplace_back(host + "-2-2.partial")).flush();
  for (const std::string& copy : {stem + "-kept.segment", host + "-3-3.partial"})
    fs::copy_file(ours, theirs.emplace_back(copy));
  for (const std::string& path : theirs) MakeOld(path);
  fs::create_symlink(ours, theirs.emplace_back(host + "-4-4.segment"));
  SIM_CHECK(mkfifo(theirs.emplace_back(host + "-5-5.partial").c_str(), 0600));
  fs::resize_file(ours, 300 << 20);
  fs::resize_file(stem + "-kept.segment", 300 << 20);

  RunNextJob();
  EXPECT_FALSE(fs::exists(ours));
  for (const std::string& path : theirs) EXPECT_TRUE(fs::exists(fs::symlink_status(path))) << path;
}

TEST(Pruning, AHalfMadeSegmentGoesOnceItIsOld) {
  const fs::path whole = LeaveSegment({});
  const fs::path partial = fs::path(whole).replace_extension(".partial");
  fs::rename(whole, partial);
  fs::resize_file(partial, 4096 + sizeof(Process));
  RunNextJob();
  ASSERT_TRUE(fs::exists(partial));
  MakeOld(partial);
  RunNextJob();
  EXPECT_FALSE(fs::exists(partial));
}

// Starts this process as rank 0 of Slurm job 1, and of communicator 7. Returns its segment.
std::string StartLiveRank() {
  setenv("SLURM_JOB_ID", "1", 1);
  setenv("RANK", "0", 1);
  const OtherNccl live;
  // In a child, because closing any descriptor of the file would drop this process's lock.
  StatusOfChild([] { SetMembership(SegmentPaths().at(0), 7, 0); });
  return SegmentPaths().at(0);
}

TEST(ThreadAfterFork, PruningSparesALiveJobAndItsEndedRanks) {
  const std::vector<std::string> job = {StartLiveRank(),
                                        LeaveSegment({.launch_rank = "0", .key = 7, .rank = 1}),
                                        LeaveSegment({.slurm_job = "2", .key = 7, .rank = 2}),
                                        LeaveSegment({.launch_rank = "3", .key = 8}),
                                        LeaveSegment({.launch_rank = "4", .key = 8, .rank = 1})};
  LeaveSegment({.launch_rank = "5", .key = 7, .rank = 5, .minutes_ago = 30});
  EXPECT_THAT(RunNextJob(), testing::UnorderedElementsAreArray(job));
}

TEST(ThreadAfterFork, PruningHoldsTheBoundBesideALiveProcessOfTheAllocation) {
  const std::string live = StartLiveRank();
  // Short jobs: with no rank, with one, with two, and with the one key that NCCL_COMM_ID gives.
  const std::vector<std::vector<EndedProcess>> kinds = {
      {{}},
      {{.launch_rank = "0"}},
      {{.launch_rank = "1", .key = 9, .rank = 1}, {.launch_rank = "0", .key = 9}},
      {{.key = 7}},
      {{.launch_rank = "1"}}};
  for (const auto& job : kinds) {
    for (int run = 0; run < 5; ++run) {
      for (const EndedProcess& process : job) LeaveSegment(process);
    }
    const std::vector<std::string> left = RunNextJob();
    EXPECT_THAT(left, testing::Contains(live));
    EXPECT_EQ(std::ranges::count(left, 100 << 20, [](auto& path) { return fs::file_size(path); }),
              2);
  }
}

}  // namespace
}  // namespace ncclspy::test
