#include <archive.h>
#include <archive_entry.h>
#include <gmock/gmock.h>
#include <sys/mman.h>

#include <string>
#include <utility>
#include <vector>

#include "collector/base/files.h"
#include "collector/sources/inputs.h"

namespace ncclspy {
namespace {

using TarMembers = std::vector<std::pair<std::string, std::string>>;

constexpr char kLoggedError[] = "RuntimeError: CUDA error: misaligned address\n";
constexpr char kUnreadError[] = "RuntimeError: No CUDA GPUs are available\n";

Evidence ReadTarOf(const TarMembers& members, const InputOptions& options) {
  const UniqueFd file(memfd_create("tar", 0));
  archive* writer = archive_write_new();
  archive_write_set_format_ustar(writer);
  archive_write_open_fd(writer, file.get());
  for (const auto& [name, bytes] : members) {
    archive_entry* entry = archive_entry_new();
    archive_entry_set_pathname(entry, name.c_str());
    archive_entry_set_filetype(entry, AE_IFREG);
    archive_entry_set_size(entry, std::ssize(bytes));
    archive_write_header(writer, entry);
    archive_write_data(writer, bytes.data(), bytes.size());
    archive_entry_free(entry);
  }
  archive_write_free(writer);
  return ReadInputs({"/proc/self/fd/" + std::to_string(file.get())}, options);
}

auto HasGapWith(const char* text) { return ::testing::Contains(::testing::HasSubstr(text)); }

auto AreOfTheLoggedErrorAlone() {
  return ::testing::AllOf(
      ::testing::Not(::testing::IsEmpty()),
      ::testing::Each(::testing::Field(&Event::text, ::testing::HasSubstr("misaligned"))));
}

TEST(ArchiveLimits, MembersBeforeTheLimitAreRead) {
  const Evidence evidence =
      ReadTarOf({{"a", kLoggedError}, {"b", kUnreadError}}, {.archive_limits = {.members = 1}});
  EXPECT_THAT(evidence.events, AreOfTheLoggedErrorAlone());
  EXPECT_THAT(evidence.gaps, HasGapWith("more than the limit of 1 members"));
}

TEST(ArchiveLimits, UnpackingStopsAtTheLimit) {
  const Evidence evidence =
      ReadTarOf({{"a", kLoggedError + std::string(1 << 20, '\n') + kUnreadError}},
                {.archive_limits = {.unpacked_bytes = 1000}});
  EXPECT_THAT(evidence.events, AreOfTheLoggedErrorAlone());
  EXPECT_THAT(evidence.gaps, HasGapWith("a: unpacking reached the limit"));
}

TEST(ArchiveLimits, ALogTooLargeToHoldIsReadAfterThoseThatPrecedeIt) {
  const std::string large = kLoggedError + std::string(200, '\n');
  const InputOptions options = {.archive_limits = {.held_log_bytes = 100}};
  const Evidence ordered = ReadTarOf({{"a", kLoggedError}, {"b", large}}, options);
  EXPECT_THAT(ordered.events.at(0).file, ::testing::EndsWith("/a"));
  EXPECT_THAT(ordered.gaps, ::testing::Not(HasGapWith("archive's order")));

  const Evidence reversed = ReadTarOf({{"b", large}, {"a", kLoggedError}}, options);
  EXPECT_THAT(reversed.events.at(0).file, ::testing::EndsWith("/b"));
  EXPECT_THAT(reversed.gaps, HasGapWith("archive's order"));
}

TEST(ReadInputs, ALaterMemberReplacesOneOfItsName) {
  const Evidence evidence = ReadTarOf({{"a", kUnreadError}, {"./a", kLoggedError}}, {});
  EXPECT_THAT(evidence.events, AreOfTheLoggedErrorAlone());
}

TEST(ReadInputs, ReportsProgressThroughALargeFile) {
  std::vector<uint64_t> megabytes;
  ReadTarOf({{"a", std::string(3 << 20, '\n')}},
            {.progress = [&](const std::string&, uint64_t done, uint64_t) {
              megabytes.push_back(done >> 20);
            }});
  EXPECT_THAT(megabytes, ::testing::ElementsAre(1, 2, 3));
}

}  // namespace
}  // namespace ncclspy
