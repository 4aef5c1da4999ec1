// The job's descriptors are the job's, whatever it does with their numbers.
#include <fcntl.h>

#include <filesystem>
#include <fstream>

#include "tests/interpose/other_nccl.h"
#include "tests/interpose/stacks/shapes.h"

namespace ncclspy::test {
namespace {

constexpr int kJobFiles = 24;
constexpr std::string_view kJobData = "the job's own data";

std::string JobFile(int number) { return SegmentFolder() + "-file" + std::to_string(number); }

// All that the preload does rarely: new stacks, communicators and errors, and two warnings.
void CallEverythingRare() {
  static const OtherNccl other;
  for (size_t depth = 0; depth < 400; ++depth) {
    std::vector<Link> links(depth % 40);
    links.insert(links.begin(), depth / 40, {Shape::kPlainB});
    CallThrough(links, [](const preload::FrameState&) { other.Broadcast(); });
  }
  for (int i = 0; i < 50; ++i) OtherNccl().Broadcast();
  other.broadcast(nullptr, nullptr, 1, ncclInt8, 0, reinterpret_cast<ncclComm_t>(8), nullptr);
}

// As a daemon does, it closes every descriptor, and its files then take the lowest numbers.
// Returns whether each is still open on its file, at the start.
bool FilesKeepTheirPlaces(int flags) {
  for (int number = 0; number < 1024; ++number) close(number);
  for (int number = 0; number < kJobFiles; ++number) open(JobFile(number).c_str(), flags);
  CallEverythingRare();
  for (int number = 0; number < kJobFiles; ++number) {
    std::error_code closed;
    if (!std::filesystem::equivalent("/proc/self/fd/" + std::to_string(number), JobFile(number),
                                     closed) ||
        lseek(number, 0, SEEK_CUR) != 0) {
      return false;
    }
  }
  return true;
}

void ExpectFilesIntact(const std::function<bool(int flags)>& job) {
  setenv("NCCLSPY_SEGMENT_SIZE", "256K", 1);
  for (const int flags : {O_RDWR, O_WRONLY, O_RDONLY, O_WRONLY | O_APPEND}) {
    for (int number = 0; number < kJobFiles; ++number) std::ofstream(JobFile(number)) << kJobData;
    EXPECT_EQ(StatusOfChild([&] { _exit(job(flags) ? 0 : 1); }), 0) << flags;
    for (int number = 0; number < kJobFiles; ++number) {
      std::string data;
      std::getline(std::ifstream(JobFile(number)), data, '\0');
      EXPECT_EQ(data, kJobData) << "descriptor " << number << " with flags " << flags;
    }
  }
}

TEST(Descriptors, FilesThatTakeClosedNumbersStayIntact) {
  ExpectFilesIntact([](int flags) {
    OtherNccl().Broadcast();
    return FilesKeepTheirPlaces(flags);
  });
  for (const std::string& path : SegmentPaths())
    EXPECT_NE(Recording(path).process().losses[kCommunicatorsDropped], 0) << "nothing warned";
}

TEST(ThreadAfterFork, FilesThatTakeAParentsNumbersStayIntact) {
  const OtherNccl parent;
  ExpectFilesIntact(FilesKeepTheirPlaces);
}

TEST(Descriptors, OnlyTheSegmentStaysOpenAndNeverAsAStandardStream) {
  const int status = StatusOfChild([] {
    for (int number = 0; number < 1024; ++number) close(number);
    CallEverythingRare();
    int open_ones = 0;
    for (int number = 0; number < 1024; ++number) {
      if (fcntl(number, F_GETFD) >= 0) open_ones += number <= STDERR_FILENO ? 100 : 1;
    }
    _exit(open_ones);
  });
  EXPECT_EQ(WEXITSTATUS(status), 1);
}

}  // namespace
}  // namespace ncclspy::test
