#include "collector/sources/segment/reader.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>

#include "collector/base/files.h"
#include "collector/sources/normalise.h"
#include "collector/sources/segment/activity.h"
#include "collector/sources/segment/identity.h"
#include "collector/sources/segment/liveness.h"
#include "collector/sources/segment/store_wait.h"
#include "collector/sources/segment/training.h"

namespace ncclspy {
namespace {

struct SampledSegment {
  segment::Image image;
  LifeSign sign;
};

SampledSegment SampleFile(const std::string& path, SegmentDetail detail) {
  const UniqueFd fd(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  struct stat status;
  if (!fd.valid() || fstat(fd.get(), &status) != 0) throw BadInput(strerror(errno));
  if (!S_ISREG(status.st_mode)) throw BadInput("it is not a regular file");
  const auto read_at = [&](uint64_t offset, size_t size, void* out) {
    for (size_t done = 0; done < size;) {
      const ssize_t count =
          pread(fd.get(), static_cast<char*>(out) + done, size - done, offset + done);
      if (count == 0) return false;
      if (count < 0 && errno != EINTR) throw BadInput(strerror(errno));
      done += std::max<ssize_t>(count, 0);
    }
    return true;
  };
  const segment::File file(read_at, status.st_size);
  const LifeSign sign = ProbeWriter(fd.get(), file);  // First, so a dead process's copy is final.
  return {file.Copy(detail == SegmentDetail::kCounters), sign};
}

bool IsInFolderOfAnotherUser(const std::string& folder) {
  struct stat status;
  return lstat(folder.c_str(), &status) == 0 && status.st_uid != geteuid();
}

}  // namespace

std::vector<std::string> SegmentFolders() {
  const char* chosen = std::getenv("NCCLSPY_DIR");
  if (chosen != nullptr && *chosen != '\0') return {chosen};
  std::vector<std::string> folders;
  for (const char* prefix : segment::kDefaultFolderPrefixes) {
    folders.push_back(prefix + std::to_string(geteuid()));
  }
  return folders;
}

std::vector<std::string> NodeSegments() {
  const std::vector<std::string> folders = SegmentFolders();
  std::vector<std::string> paths;
  for (const std::string& folder : folders) {
    // Anyone can make a folder of a default name, and the preload would not have used it.
    if (folders.size() > 1 && IsInFolderOfAnotherUser(folder)) continue;
    for (std::string& path : ListFolder(folder).value_or(std::vector<std::string>())) {
      const std::string name = Path(path).filename();
      if (name.ends_with(segment::kFileSuffix) && !name.starts_with('.'))
        paths.push_back(std::move(path));
    }
  }
  return paths;
}

bool LooksLikeSegment(std::string_view first_bytes) {
  return first_bytes.starts_with(std::string_view(segment::kMagic, sizeof segment::kMagic));
}

struct SegmentReader::Caches {
  Process Convert(const SampledSegment& sampled, SegmentDetail detail) {
    const auto& [image, sign] = sampled;
    Process process;
    FillIdentity(image, process);
    SegmentStacks table(image, detail == SegmentDetail::kSymbols ? &symbolizer : nullptr, stacks,
                        process.stacks.Edit());
    table.ResolveSymbols(WriterRoot(image.process, sign));
    FillActivity(image, table, process);
    FillLiveness(image.process, sign, process);
    AddStoreWait(image, table, process);
    process.training = ReadTraining(image, table);
    Normalise(process);
    return process;
  }

  Symbolizer symbolizer;
  Pool<Stack> stacks;
};

SegmentReader::SegmentReader() : caches_(std::make_unique<Caches>()) {}
SegmentReader::~SegmentReader() = default;

Evidence SegmentReader::Read(const std::vector<std::string>& paths, SegmentDetail detail) {
  // A node's ranks are all copied before the slower work starts, to show them at nearly one moment.
  constexpr size_t kCopiedTogether = 32;
  Evidence evidence;
  const auto attempt = [&](size_t i, const auto& step) {
    try {
      step();
    } catch (const BadInput& problem) {
      evidence.gaps.push_back(SkippedInput(paths[i], problem.what()));
    }
  };
  for (size_t next = 0; next < paths.size();) {
    std::vector<std::pair<size_t, SampledSegment>> copies;
    for (; next < paths.size() && copies.size() < kCopiedTogether; ++next) {
      attempt(next, [&] { copies.emplace_back(next, SampleFile(paths[next], detail)); });
    }
    for (const auto& copy : copies) {
      attempt(copy.first, [&] {
        evidence.processes.push_back(caches_->Convert(copy.second, detail));
        evidence.processes.back().path = paths[copy.first];
      });
    }
  }
  return evidence;
}

absl::StatusOr<Process> SegmentReader::ReadCopy(std::string_view bytes, SegmentDetail detail) {
  const auto read_at = [&](uint64_t offset, size_t size, void* out) {
    return offset <= bytes.size() && bytes.copy(static_cast<char*>(out), size, offset) == size;
  };
  try {
    const segment::File file(read_at, bytes.size());
    return caches_->Convert({file.Copy(detail == SegmentDetail::kCounters)}, detail);
  } catch (const BadInput& problem) {
    return absl::DataLossError(problem.what());
  }
}

}  // namespace ncclspy
