// Settings, and the segment's folder.
#include <linux/magic.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/syscall.h>

#include <filesystem>
#include <fstream>

#include "tests/interpose/other_nccl.h"

static uint32_t pretended_file_system = TMPFS_MAGIC;

// The preload finds this before the C library's.
extern "C" [[gnu::visibility("default")]] int fstatfs(int file, struct statfs* space) noexcept {
  const long result = syscall(SYS_fstatfs, file, space);
  space->f_type = pretended_file_system;
  return static_cast<int>(result);
}

namespace ncclspy::test {
namespace {

namespace fs = std::filesystem;

std::vector<std::string> WarningsOfAJob() {
  return WarningsOf([] {
    const OtherNccl other;
    for (int i = 0; i < 3; ++i) SIM_CHECK(OtherNccl().Broadcast());
  });
}

TEST(Folder, ItIsMadePrivateWithItsParents) {
  umask(0);
  setenv("NCCLSPY_DIR", (SegmentFolder() + "/a/b/").c_str(), 1);
  EXPECT_THAT(WarningsOfAJob(), IsEmpty());
  EXPECT_EQ(fs::status(SegmentFolder()).permissions(), fs::perms{0700});
  EXPECT_EQ(fs::status(SegmentPaths().at(0)).permissions(), fs::perms{0600});
  EXPECT_EQ(fs::file_size(SegmentPaths().at(0)), 16 << 20);
}

TEST(Folder, ASymbolicLinkIsRefused) {
  const std::string link = SegmentFolder();
  fs::create_directory(link + "-target");
  fs::create_directory_symlink(link + "-target", link);
  for (const char* ending : {"", "/", "/./"}) {
    setenv("NCCLSPY_DIR", (link + ending).c_str(), 1);
    EXPECT_EQ(StatusOfChild(
                  [] { EXPECT_THAT(WarningsOfAJob(), ElementsAre(HasSubstr("symbolic link"))); }),
              0);
  }
  EXPECT_TRUE(fs::is_empty(link + "-target"));
}

TEST(Folder, AnotherUsersIsRefused) {
  fs::create_directory(SegmentFolder());
  // Only root can give a folder away. Anyone else finds one of root's above the test's own.
  if (chown(SegmentFolder().c_str(), geteuid() + 1, -1) != 0) setenv("NCCLSPY_DIR", "/", 1);
  EXPECT_THAT(WarningsOfAJob(), ElementsAre(HasSubstr("belongs to another user")));
  EXPECT_THAT(SegmentPaths(), IsEmpty());
}

TEST(Folder, AFileInItsPlaceGivesOneWarning) {
  std::ofstream(SegmentFolder()) << "not a folder";
  EXPECT_THAT(WarningsOfAJob(), ElementsAre(HasSubstr("Not a directory")));
}

TEST(Folder, AFileSystemThatCanHarmTheJobGivesOneWarning) {
  constexpr uint32_t kZfsMagic = 0x2fc12fc1;
  const std::map<uint32_t, std::string> names = {{BTRFS_SUPER_MAGIC, "on btrfs"},
                                                 {kZfsMagic, "on ZFS"},
                                                 {NFS_SUPER_MAGIC, "on NFS"},
                                                 {EXT4_SUPER_MAGIC, ""},
                                                 {XFS_SUPER_MAGIC, ""}};
  for (const auto& type : names) {
    pretended_file_system = type.first;
    const auto job = [&] {
      const auto warnings = WarningsOfAJob();
      EXPECT_EQ(warnings.size(), type.second.empty() ? 0 : 1);
      EXPECT_THAT(warnings, testing::Each(HasSubstr(type.second)));
    };
    EXPECT_EQ(StatusOfChild(job), 0) << type.first;
  }
  EXPECT_EQ(SegmentPaths().size(), names.size());
}

TEST(Folder, DeletingItMidRunGivesOneWarning) {
  const auto warnings = WarningsOf([] {
    const auto written = [] { return fs::file_size("/proc/self/fd/2"); };
    const auto before = written();
    const OtherNccl other;
    const Recording recording;
    fs::remove_all(SegmentFolder());
    WaitUntil([&] { return written() != before; });
    const uint64_t beat = recording.process().heartbeat;
    WaitUntil([&] {
      return other.Broadcast() == ncclSuccess && recording.process().heartbeat > beat + 600'000'000;
    });
  });
  EXPECT_THAT(warnings, ElementsAre(HasSubstr("deleted")));
}

TEST(Settings, AFileSizeLimitShrinksTheSegment) {
  const rlimit limit = {1 << 20, 1 << 20};
  setrlimit(RLIMIT_FSIZE, &limit);
  EXPECT_THAT(WarningsOfAJob(), IsEmpty());
  EXPECT_EQ(fs::file_size(SegmentPaths().at(0)), 1 << 20);
}

TEST(Settings, SizesAreReadOrRefused) {
  const std::map<std::string, size_t> sizes = {
      {"256K", 256 << 10}, {"2MiB", 2 << 20}, {"1048576", 1 << 20},
      {"1m", 1 << 20},     {"-1", 0},         {"4", 0},
      {"2G", 0},           {"1.5M", 0},       {"18446744073710600192", 0}};
  for (const auto& [text, size] : sizes) {
    fs::remove_all(SegmentFolder());
    setenv("NCCLSPY_SEGMENT_SIZE", text.c_str(), 1);
    const size_t warnings = size == 0 ? 1 : 0;
    EXPECT_EQ(StatusOfChild([&] { EXPECT_EQ(WarningsOfAJob().size(), warnings); }), 0) << text;
    EXPECT_EQ(fs::file_size(SegmentPaths().at(0)), size != 0 ? size : 16 << 20) << text;
  }
}

TEST(Settings, BadSwitchesWarnOnceEach) {
  setenv("NCCLSPY_DISABLE", "maybe", 1);
  setenv("NCCLSPY_GPU_PROGRESS", "2\nmore", 1);
  EXPECT_THAT(WarningsOfAJob(),
              ElementsAre(HasSubstr("NCCLSPY_DISABLE"), HasSubstr("NCCLSPY_GPU_PROGRESS")));
  EXPECT_EQ(SegmentPaths().size(), 1);
}

TEST(Settings, DisablePassesEverythingThrough) {
  setenv("NCCLSPY_DISABLE", "1", 1);
  EXPECT_THAT(WarningsOfAJob(), IsEmpty());
  EXPECT_EQ(Sum(Solo()), ncclSuccess);
  EXPECT_FALSE(fs::exists(SegmentFolder()));
}

TEST(Settings, OnlyAllowedVariablesAreCopied) {
  for (const char* name : {"RANK", "NCCL_ALGO", "POD_NAME", "NCCL_AUTH_TOKEN", "HF_TOKEN"})
    setenv(name, "7", 1);
  const OtherNccl other;
  const Recording recording;
  EXPECT_THAT(recording.Environment(),
              testing::IsSupersetOf({"RANK=7", "NCCL_ALGO=7", "POD_NAME=7"}));
  for (const std::string& entry : recording.Environment())
    EXPECT_EQ(entry.find("TOKEN"), std::string::npos);
  EXPECT_EQ(recording.process().pid, getpid());
  EXPECT_EQ(recording.process().nccl_version, 21801);
  EXPECT_EQ(std::strlen(recording.process().boot_id), 36);
}

}  // namespace
}  // namespace ncclspy::test
