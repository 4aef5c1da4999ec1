#include "collector/sources/inputs.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <functional>
#include <iterator>
#include <mutex>
#include <span>

#include "absl/strings/str_cat.h"
#include "collector/base/files.h"
#include "collector/base/parallel.h"
#include "collector/model/wording.h"
#include "collector/sources/archive/archive_reader.h"
#include "collector/sources/archive/contents.h"
#include "collector/sources/archive/decompress.h"
#include "collector/sources/flight_recorder/merge.h"
#include "collector/sources/input_files.h"
#include "collector/sources/log/lines/text_decoder.h"
#include "collector/sources/log/log_reader.h"
#include "collector/sources/normalise.h"
#include "collector/sources/pools.h"
#include "collector/sources/snapshot/snapshot.h"

namespace ncclspy {
namespace {

constexpr size_t kSniffedBytes = 4096;
constexpr char kEmpty[] = "it is empty";
constexpr char kNotEvidence[] =
    "it is not a segment, a snapshot, a Flight Recorder dump or the log of an NCCL job";
constexpr char kUnpackIt[] = "; unpack it, and pass the folder";

// The reading of one file on disk, with all that is packed in it.
struct FileReading {
  // Segments and logs have one reader each, so they and archives wait for their turn.
  bool in_turn = false;
  ArchiveContents contents;
  uint64_t members = 0;
  uint64_t unpacked_bytes = 0;
};

// Where in that file a stream of bytes is.
struct InputLayer {
  FileReading& reading;
  Nanos written = 0;
  int depth = 0;
  bool in_archive = false;
};

std::string_view WholeInput(ByteStream& bytes, uint64_t limit_gib) {
  const uint64_t limit = limit_gib << 30;
  if (bytes.declared_size() > limit || bytes.Peek(limit + 1).size() > limit) {
    throw BadInput(absl::StrCat("it is larger than the limit of ", limit_gib, " GiB"));
  }
  return bytes.Peek(limit);
}

std::string_view WholeUndamagedInput(ByteStream& bytes, uint64_t limit_gib) {
  const std::string_view whole = WholeInput(bytes, limit_gib);
  if (!bytes.problem().empty()) throw BadInput(bytes.problem());
  return whole;
}

bool LinksOutOfArchive(const ArchiveReader::Member& member) {
  const Path link = member.path;
  const Path target = member.link_target;
  return !target.empty() && (target.is_absolute() ||
                             *(link.parent_path() / target).lexically_normal().begin() == "..");
}

class InputReader {
 public:
  explicit InputReader(const InputOptions& options) : options_(options) {}

  Evidence Read(std::vector<InputFile> files) {
    uint64_t total_size = 0;
    for (const InputFile& file : files) {
      std::error_code error;
      const uint64_t size = std::filesystem::file_size(file.path, error);
      if (!error) total_size += size;
    }
    is_large_ = total_size >= options_.large_from_bytes;
    std::mutex progress_mutex;
    size_t done = 0;
    ParallelFor(files.size(), [&](size_t i) {
      if (!files[i].is_stream) ReadFile(files[i], /*in_turn=*/false);
      const std::lock_guard lock(progress_mutex);
      if (options_.progress && files.size() > 1)
        options_.progress("the input files", ++done, files.size());
    });
    std::vector<InputFile> with_members;
    with_members.reserve(files.size());
    for (InputFile& file : files) {
      std::vector<InputFile> members = ReadFile(file, /*in_turn=*/true);
      with_members.push_back(std::move(file));
      std::ranges::move(members, std::back_inserter(with_members));
    }
    files = std::move(with_members);
    return Merge(files);
  }

 private:
  Evidence Merge(std::vector<InputFile>& files) {
    std::vector<std::string> segments;
    std::vector<flight_recorder::Dump> dumps;
    size_t process_count = 0;
    for (InputFile& file : files) {
      if (file.left_to_read == InputFile::Left::kSegment) segments.push_back(file.path);
      if (!file.problem.empty() && file.problem != kNotEvidence && file.problem != kEmpty)
        logs_.NoteDroppedInput();
      if (file.dump) dumps.push_back(*std::move(file.dump));
      process_count += file.evidence.processes.size();
    }
    Evidence evidence = ReadSegments(segments);
    evidence.processes.reserve(evidence.processes.size() + process_count + dumps.size());
    for (InputFile& file : files) evidence.Append(std::exchange(file.evidence, {}));
    evidence.Append(flight_recorder::MergeDumps(std::move(dumps)));
    evidence.Append(logs_.Finish());
    AddGaps(files, evidence.gaps);
    return evidence;
  }

  Evidence ReadSegments(const std::vector<std::string>& paths) {
    constexpr size_t kMostUnpacked = 64;
    if (paths.size() <= kMostUnpacked) return segments_.Read(paths, options_.segment_detail);
    Evidence evidence;
    for (size_t first = 0; first < paths.size(); first += kMostUnpacked) {
      const auto some =
          std::span(paths).subspan(first, std::min(kMostUnpacked, paths.size() - first));
      Evidence more = segments_.Read({some.begin(), some.end()}, options_.segment_detail);
      PackDetail(more.processes, pools_);
      evidence.Append(std::move(more));
    }
    return evidence;
  }

  // Returns the members, if it is an archive.
  std::vector<InputFile> ReadFile(InputFile& file, bool in_turn) {
    if (file.left_to_read != InputFile::Left::kAll || !file.problem.empty()) return {};
    const UniqueFd fd(file.path == "-" ? dup(STDIN_FILENO)
                                       : open(file.path.c_str(), O_RDONLY | O_CLOEXEC));
    struct stat status = {};
    if (!fd.valid() || fstat(fd.get(), &status) != 0) {
      file.problem = strerror(errno);
      return {};
    }
    if (is_large_ && options_.leaves_detail_on_disk && !file.is_stream) {
      if (std::optional<Evidence> summary = ReadSnapshotSummary(fd.get(), file.path, pools_)) {
        file.evidence = *std::move(summary);
        file.left_to_read = InputFile::Left::kNothing;
        return {};
      }
    }
    const Nanos written =
        std::clamp<Nanos>(status.st_mtim.tv_sec, 0, 1LL << 32) * kSecond + status.st_mtim.tv_nsec;
    FileStream bytes(fd.get(), [&](uint64_t done, uint64_t total) {
      if (in_turn && options_.progress) options_.progress(file.name(), done, total);
    });
    FileReading reading{in_turn, ArchiveContents(options_.archive_limits)};
    TryToRead(file, bytes, {reading, written});
    std::vector<InputFile> members =
        reading.contents.Finish(std::bind_front(&InputReader::ReadLog, this));
    if (reading.contents.read_out_of_order()) {
      file.evidence.gaps.push_back(absl::StrCat(
          "The logs in ", file.name(), " exceed ", options_.archive_limits.held_log_bytes >> 20,
          " MiB, so some were read in the archive's order, which may decide between equal errors",
          kUnpackIt, "."));
    }
    return members;
  }

  void TryToRead(InputFile& file, ByteStream& bytes, const InputLayer& layer) {
    try {
      file.left_to_read = InputFile::Left::kNothing;
      ReadByContent(file, bytes, layer);
    } catch (const BadInput& problem) {
      file.problem = problem.what();
    }
  }

  void ReadByContent(InputFile& file, ByteStream& bytes, const InputLayer& layer) {
    const std::string_view start = bytes.Peek(kSniffedBytes);
    if (LooksLikeCheckpoint(start)) throw BadInput(kNotEvidence);
    if (const Packing packing = PackingOf(start); packing != Packing::kNone) {
      Unpack(file, bytes, packing, layer);
    } else {
      TextDecoder decoded(bytes);  // No binary format starts like a byte order mark.
      ReadUnpacked(file, decoded, layer);
    }
  }

  void ReadUnpacked(InputFile& file, ByteStream& bytes, const InputLayer& layer) {
    const std::string_view start = bytes.Peek(kSniffedBytes);
    if (start.empty()) throw BadInput(bytes.problem().empty() ? kEmpty : bytes.problem());
    if (LooksLikeSnapshot(start)) {
      file.evidence = DecodeSnapshots(WholeInput(bytes, 4), file.name(), &pools_);
      if (is_large_) PackDetail(file.evidence.processes, pools_);
      file.problem = bytes.problem();
      file.partly_read = !file.evidence.empty();
    } else if (flight_recorder::LooksLikeDump(start)) {
      // The rank is the last number in the name, which must not be the 2 of ".bz2".
      file.dump = flight_recorder::ParseDump(WholeUndamagedInput(bytes, 1),
                                             WithoutCompressionSuffix(file.name()), pools_);
      file.dump->written = layer.written;
    } else if (flight_recorder::LooksLikePickle(start)) {
      throw BadInput("it is a pickle, but not a Flight Recorder dump; nothing in it was run");
    } else if (LooksLikeSegment(start) && layer.depth == 0 && !file.is_stream) {
      file.left_to_read = InputFile::Left::kSegment;
    } else if (!LooksLikeSegment(start) && CannotBeALog(file.name(), start)) {
      throw BadInput(bytes.problem().empty() ? kNotEvidence : bytes.problem());
    } else if (!layer.reading.in_turn) {
      file.left_to_read = InputFile::Left::kAll;
    } else if (LooksLikeSegment(start)) {
      ReadSegmentCopy(file, bytes);
    } else if (layer.in_archive) {
      layer.reading.contents.HoldLog(file, bytes, std::bind_front(&InputReader::ReadLog, this));
    } else {
      ReadLog(file, bytes);
    }
  }

  void Unpack(InputFile& file, ByteStream& bytes, Packing packing, InputLayer layer) {
    const ArchiveLimits& limits = options_.archive_limits;
    if (++layer.depth > limits.layers) {
      throw BadInput(absl::StrCat("it is packed deeper than the limit of ", limits.layers,
                                  " layers", kUnpackIt));
    }
    if (!IsArchive(packing)) {
      const std::unique_ptr<ByteStream> plain = Decompress(bytes, packing);
      LimitedStream limited(*plain, layer.reading.unpacked_bytes, limits);
      ReadByContent(file, limited, layer);
    } else if (layer.reading.in_turn) {
      ArchiveReader reader(bytes, packing);
      ReadMembers(file, reader, layer);
    } else {
      file.left_to_read = InputFile::Left::kAll;
    }
  }

  void ReadMembers(InputFile& file, ArchiveReader& reader, const InputLayer& layer) {
    const ArchiveLimits& limits = options_.archive_limits;
    FileReading& reading = layer.reading;
    while (const std::optional<ArchiveReader::Member> member = reader.Next()) {
      if (++reading.members > limits.members) {
        throw BadInput(
            absl::StrCat("it has more than the limit of ", limits.members, " members", kUnpackIt));
      }
      const auto path = Path(member->path).lexically_normal().relative_path();
      if (std::any_of(path.begin(), path.end(), IsHiddenOrUnfinished)) continue;
      if (!member->bytes && !LinksOutOfArchive(*member)) continue;
      file.partly_read = true;
      InputFile& inner = reading.contents.Add(file.name() + "/" + path.string());
      if (member->bytes) {
        LimitedStream bytes(*member->bytes, reading.unpacked_bytes, limits);
        TryToRead(inner, bytes, {reading, member->written, layer.depth, /*in_archive=*/true});
      } else {
        inner.problem = "it links to a file outside the archive; pack it with tar -h";
      }
    }
    if (!reader.problem().empty()) throw BadInput(reader.problem());
    if (!file.partly_read) throw BadInput(kNotEvidence);
  }

  void ReadSegmentCopy(InputFile& file, ByteStream& bytes) {
    absl::StatusOr<Process> process =
        segments_.ReadCopy(WholeUndamagedInput(bytes, 4), options_.segment_detail);
    if (!process.ok()) throw BadInput(std::string(process.status().message()));
    process->path = file.name();
    file.evidence.processes.push_back(*std::move(process));
  }

  void ReadLog(InputFile& file, ByteStream& bytes) {
    const LogReader::Outcome outcome = logs_.Read(file.name(), bytes);
    file.partly_read = outcome.recognised;
    if (file.problem.empty()) file.problem = outcome.problem;
    if (file.problem.empty() && !outcome.recognised) file.problem = kNotEvidence;
  }

  // A job's folder may hold thousands of other files, so only the first of those are named.
  static void AddGaps(const std::vector<InputFile>& files, std::vector<std::string>& gaps) {
    constexpr size_t kMostNamedStrays = 5;
    size_t strays = 0;
    for (const InputFile& file : files) {
      const bool is_stray = file.found_in_folder && file.problem == kNotEvidence;
      if (!file.problem.empty() && (!is_stray || ++strays <= kMostNamedStrays)) {
        gaps.push_back(
            SkippedInput((file.partly_read ? "part of " : "") + file.name(), file.problem));
      }
    }
    if (strays > kMostNamedStrays) {
      gaps.push_back(
          SkippedInput(Counted(strays - kMostNamedStrays, "more file"), "not evidence either"));
    }
  }

  const InputOptions& options_;
  bool is_large_ = false;
  Pools pools_;
  SegmentReader segments_;
  LogReader logs_;
};

}  // namespace

Evidence ReadInputs(const std::vector<std::string>& paths, const InputOptions& options) {
  return InputReader(options).Read(FindInputFiles(paths));
}

}  // namespace ncclspy
