#include "collector/sources/inputs.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <mutex>
#include <optional>
#include <set>

#include "absl/strings/str_cat.h"
#include "collector/base/files.h"
#include "collector/base/parallel.h"
#include "collector/model/wording.h"
#include "collector/sources/flight_recorder/merge.h"
#include "collector/sources/log/log_reader.h"
#include "collector/sources/normalise.h"
#include "collector/sources/pools.h"
#include "collector/sources/segment/reader.h"
#include "collector/sources/snapshot/snapshot.h"

namespace ncclspy {
namespace {

constexpr size_t kSniffedBytes = 4096;
constexpr char kEmpty[] = "it is empty";
constexpr char kNotEvidence[] =
    "it is not a segment, a snapshot, a Flight Recorder dump or the log of an NCCL job";

enum class InputKind : uint8_t { kDone, kSegment, kLog };

struct InputFile {
  std::string path;
  bool found_in_folder = false;
  bool is_stream = false;  // It can be read only once.

  InputKind left_to_read = InputKind::kDone;
  Evidence evidence;
  std::optional<flight_recorder::Dump> dump;
  std::string problem;

  std::string name() const { return path == "-" ? "standard input" : path; }
};

// Lists the files under the paths, each once.
class InputFinder {
 public:
  std::vector<InputFile> Find(const std::vector<std::string>& paths) {
    for (const std::string& path : paths) Add(path, 0);
    return std::move(files_);
  }

 private:
  void Add(const std::string& path, int depth) {
    struct stat status;
    if ((path == "-" ? fstat(STDIN_FILENO, &status) : stat(path.c_str(), &status)) != 0) {
      files_.push_back({.path = path, .problem = strerror(errno)});
    } else if (!seen_.emplace(status.st_dev, status.st_ino).second) {
      return;
    } else if (S_ISDIR(status.st_mode) && path != "-") {
      AddFolder(path, depth);
    } else if (depth == 0 || S_ISREG(status.st_mode)) {  // Opening a stray pipe would block.
      files_.push_back({path, depth > 0, path == "-" || !S_ISREG(status.st_mode)});
    }
  }

  void AddFolder(const std::string& folder, int depth) {
    constexpr int kDeepest = 16;
    const auto paths = depth < kDeepest
                           ? ListFolder(folder)
                           : absl::OutOfRangeError("it lies deeper than the limit of 16 folders");
    if (!paths.ok()) {
      files_.push_back({.path = folder, .problem = std::string(paths.status().message())});
      return;
    }
    for (const std::string& path : *paths) {
      const std::string name = Path(path).filename();
      if (!name.starts_with('.') && !name.ends_with(".partial")) Add(path, depth + 1);
    }
    if (depth == 0 && paths->empty()) {
      files_.push_back({.path = folder, .problem = "the folder is empty"});
    }
  }

  std::vector<InputFile> files_;
  std::set<std::pair<dev_t, ino_t>> seen_;
};

// Reads the rest of a file of at most `limit_gib`, and returns when it was last changed.
Nanos ReadRest(int fd, uint64_t limit_gib, std::string& bytes) {
  const uint64_t limit = limit_gib << 30;
  const std::string too_large = absl::StrCat("it is larger than the limit of ", limit_gib, " GiB");
  struct stat status = {};
  fstat(fd, &status);
  if (static_cast<uint64_t>(status.st_size) > limit) throw BadInput(too_large);
  bytes.reserve(status.st_size + 1);
  const absl::Status read = ReadUpTo(fd, limit + 1, bytes);
  if (!read.ok()) throw BadInput(std::string(read.message()));
  if (bytes.size() > limit) throw BadInput(too_large);
  return std::clamp<Nanos>(status.st_mtim.tv_sec, 0, 1LL << 32) * kSecond + status.st_mtim.tv_nsec;
}

class InputReader {
 public:
  explicit InputReader(const InputOptions& options) : options_(options), logs_(options.progress) {}

  Evidence Read(std::vector<InputFile> files) {
    std::mutex progress_mutex;
    size_t done = 0;
    ParallelFor(files.size(), [&](size_t i) {
      if (!files[i].is_stream) TryToRead(files[i]);
      const std::lock_guard lock(progress_mutex);
      if (options_.progress && files.size() > 1)
        options_.progress("the input files", ++done, files.size());
    });

    std::vector<std::string> segments;
    std::vector<flight_recorder::Dump> dumps;
    size_t process_count = 0;
    for (InputFile& file : files) {
      if (file.is_stream) TryToRead(file);
      if (file.left_to_read == InputKind::kLog) NoteLogStatus(logs_.ReadFile(file.path), file);
      if (file.left_to_read == InputKind::kSegment) segments.push_back(file.path);
      if (!file.problem.empty() && file.problem != kNotEvidence && file.problem != kEmpty)
        logs_.NoteDroppedInput();
      if (file.dump) dumps.push_back(*std::move(file.dump));
      process_count += file.evidence.processes.size();
    }
    Evidence evidence = segments_.Read(segments);
    evidence.processes.reserve(evidence.processes.size() + process_count + dumps.size());
    for (InputFile& file : files) evidence.Append(std::exchange(file.evidence, {}));
    evidence.Append(flight_recorder::MergeDumps(std::move(dumps)));
    if (read_a_log_) evidence.Append(logs_.Finish());
    AddGaps(files, evidence.gaps);
    return evidence;
  }

 private:
  void TryToRead(InputFile& file) {
    try {
      if (file.problem.empty()) ReadByContent(file);
    } catch (const BadInput& problem) {
      file.problem = problem.what();
    }
  }

  // Segments and logs have one reader each, so unless they are streams they are left for later.
  void ReadByContent(InputFile& file) {
    const UniqueFd fd(file.path == "-" ? dup(STDIN_FILENO)
                                       : open(file.path.c_str(), O_RDONLY | O_CLOEXEC));
    if (!fd.valid()) throw BadInput(strerror(errno));
    std::string bytes;
    const absl::Status status = ReadUpTo(fd.get(), kSniffedBytes, bytes);
    if (!status.ok()) throw BadInput(std::string(status.message()));
    if (bytes.empty()) throw BadInput(kEmpty);

    if (LooksLikeSnapshot(bytes)) {
      ReadRest(fd.get(), 4, bytes);
      file.evidence = DecodeSnapshots(bytes, file.name(), &pools_);
    } else if (flight_recorder::LooksLikeDump(bytes)) {
      const Nanos written = ReadRest(fd.get(), 1, bytes);
      file.dump = flight_recorder::ParseDump(bytes, file.name(), pools_);
      file.dump->written = written;
    } else if (flight_recorder::LooksLikePickle(bytes)) {
      throw BadInput("it is a pickle, but not a Flight Recorder dump; nothing in it was run");
    } else if (!file.is_stream) {
      file.left_to_read = LooksLikeSegment(bytes) ? InputKind::kSegment : InputKind::kLog;
    } else if (LooksLikeSegment(bytes)) {
      ReadRest(fd.get(), 4, bytes);
      absl::StatusOr<Process> process = segments_.ReadCopy(bytes);
      if (!process.ok()) throw BadInput(std::string(process.status().message()));
      process->path = file.name();
      file.evidence.processes.push_back(*std::move(process));
    } else {
      NoteLogStatus(logs_.ReadStream(file.name(), fd.get(), bytes), file);
    }
  }

  void NoteLogStatus(const absl::Status& status, InputFile& file) {
    read_a_log_ = true;
    if (absl::IsInvalidArgument(status)) {
      file.problem = kNotEvidence;
    } else if (!status.ok()) {
      logs_.NoteDroppedInput();
      file.evidence.gaps.push_back(Capitalised(std::string(status.message())));
    }
  }

  // A job's folder may hold thousands of other files, so only the first of those are named.
  static void AddGaps(const std::vector<InputFile>& files, std::vector<std::string>& gaps) {
    constexpr size_t kMostNamedStrays = 5;
    size_t strays = 0;
    for (const InputFile& file : files) {
      const bool is_stray = file.found_in_folder && file.problem == kNotEvidence;
      if (!file.problem.empty() && (!is_stray || ++strays <= kMostNamedStrays)) {
        gaps.push_back(SkippedInput(file.name(), file.problem));
      }
    }
    if (strays > kMostNamedStrays) {
      gaps.push_back(
          SkippedInput(Counted(strays - kMostNamedStrays, "more file"), "not evidence either"));
    }
  }

  const InputOptions& options_;
  Pools pools_;
  SegmentReader segments_;
  LogReader logs_;
  bool read_a_log_ = false;
};

}  // namespace

Evidence ReadInputs(const std::vector<std::string>& paths, const InputOptions& options) {
  return InputReader(options).Read(InputFinder().Find(paths));
}

}  // namespace ncclspy
