#include "collector/sources/segment/image.h"

#include <algorithm>
#include <memory>

#include "absl/strings/str_cat.h"
#include "collector/sources/normalise.h"

namespace ncclspy::segment {
namespace {

constexpr uint64_t kLargestSegment = uint64_t{4} << 30;
constexpr uint32_t kMostSections = 1024;
// A piece is read twice in a row. A small one leaves a busy writer little time to reuse its slots.
constexpr size_t kPieceSize = 32 << 10;

template <typename Record>
Record RecordAt(const char* bytes) {
  Record record;
  std::memcpy(&record, bytes, sizeof record);
  return record;
}

// Whether a slot held one record throughout, given two copies of it.
bool HeldRecord(const char* first, const char* second) {
  const auto version = RecordAt<uint32_t>(first);
  return version != 0 && version % 2 == 0 && version == RecordAt<uint32_t>(second);
}

}  // namespace

File::File(ReadAt read_at, uint64_t size) : read_at_(read_at) {
  Header header;
  Read(0, sizeof header, &header);
  if (std::memcmp(header.magic, kMagic, sizeof kMagic) != 0) throw BadInput("it is not a segment");
  if (header.format_version > kFormatVersion) {
    throw BadInput(absl::StrCat("it is a segment of format ", header.format_version,
                                ", and this ncclspy reads formats up to ", kFormatVersion,
                                "; use the ncclspy that came with the preload"));
  }
  if (header.file_size > size) throw BadInput("it is cut short");
  if (header.file_size > kLargestSegment) throw BadInput("it is larger than the limit of 4 GiB");
  if (header.format_version == 0 || header.section_count > kMostSections) {
    throw BadInput("its header is corrupt");
  }
  format_version_ = header.format_version;
  sections_.resize(header.section_count);
  Read(sizeof header, sections_.size() * sizeof(Section), sections_.data());
  for (const Section& section : sections_) {
    if (section.record_size == 0 || section.record_size > kPieceSize ||
        section.offset > header.file_size ||
        section.capacity > (header.file_size - section.offset) / section.record_size) {
      throw BadInput("its section table is corrupt");
    }
  }
}

void File::Read(uint64_t offset, size_t size, void* out) const {
  if (size != 0 && !read_at_(offset, size, out)) throw BadInput("it is cut short");
}

template <typename Record>
Section File::Find(SectionKind kind, size_t least_size) const {
  const auto section = std::ranges::find(sections_, kind, &Section::kind);
  if (section == sections_.end() || section->record_size < least_size) {
    throw BadInput("its section table is corrupt");
  }
  return *section;
}

bool File::Has(SectionKind kind) const {
  return std::ranges::count(sections_, kind, &Section::kind) > 0;
}

// Calls `take` with two successive copies of each record.
template <typename Record, typename Take>
void File::Scan(SectionKind kind, const Take& take, size_t least_size) const {
  const Section section = Find<Record>(kind, least_size);
  const uint64_t per_piece = kPieceSize / section.record_size;
  const auto first = std::make_unique_for_overwrite<char[]>(2 * kPieceSize);
  char* const second = first.get() + kPieceSize;
  for (uint64_t start = 0; start < section.capacity; start += per_piece) {
    const size_t size = std::min(per_piece, section.capacity - start) * section.record_size;
    const uint64_t offset = section.offset + start * section.record_size;
    Read(offset, size, first.get());
    // Sections fill from their start, and most of most was never used.
    const bool unused = first[0] == 0 && std::memcmp(&first[0], &first[1], size - 1) == 0;
    if (!unused) Read(offset, size, second);
    for (size_t at = 0; at < size; at += section.record_size) {
      take(&first[at], unused ? &first[at] : &second[at]);
    }
    if (unused) return;
  }
}

template <typename Record>
std::vector<Record> File::Slots(SectionKind kind, size_t least_size) const {
  const size_t size = std::min<size_t>(Find<Record>(kind, least_size).record_size, sizeof(Record));
  std::vector<Record> records;
  const auto take = [&](const char* first, const char* second) {
    if (HeldRecord(first, second)) std::memcpy(&records.emplace_back(), first, size);
  };
  Scan<Record>(kind, take, least_size);
  return records;
}

template <typename Record>
std::vector<Record> File::Array(SectionKind kind) const {
  std::vector<Record> records;
  Scan<Record>(kind, [&](const char* first, const char* /*second*/) {
    records.push_back(RecordAt<Record>(first));
  });
  return records;
}

std::string File::Text(SectionKind kind) const {
  const Section section = Find<char>(kind);
  std::string text;
  // Every text ends with one NUL, so two are the unused end.
  while (text.size() < section.capacity && !text.ends_with(std::string_view("\0\0", 2))) {
    const size_t done = text.size();
    text.resize(std::min(done + kPieceSize, section.capacity));
    Read(section.offset + done, text.size() - done, &text[done]);
  }
  return text;
}

Process File::ReadProcess() const {
  Process process{};
  const Section section = Find<Process>(SectionKind::kProcess, offsetof(Process, gpu_moved));
  Read(section.offset, std::min<size_t>(section.record_size, sizeof process), &process);
  return process;
}

Image File::Copy(bool counters_only) const {
  Image image = {.process = ReadProcess(), .format_version = format_version_};
  image.communicators = Slots<Communicator>(SectionKind::kCommunicators);
  image.sequences = Slots<Sequence>(SectionKind::kSequences);
  if (!counters_only) {
    image.departures = Slots<Departure>(SectionKind::kDepartures);
    image.checkpoints = Slots<Checkpoint>(SectionKind::kCheckpoints);
    image.calls = Slots<Call>(SectionKind::kCalls);
  }
  Scan<Thread>(SectionKind::kThreads, [&](const char* first, const char* second) {
    constexpr size_t kCall = offsetof(Thread, call);
    if (HeldRecord(first, second) && HeldRecord(first + kCall, second + kCall)) {
      image.thread_calls.push_back(RecordAt<Call>(first + kCall));
    }
  });
  if (!counters_only) {
    image.gpu_progress = Slots<GpuProgress>(SectionKind::kGpuProgress);
    image.site_counts = Slots<SiteCount>(SectionKind::kSiteCounts);
    image.errors = Slots<Error>(SectionKind::kErrors);
    if (Has(SectionKind::kStoreWaits))
      image.store_waits = Slots<StoreWait>(SectionKind::kStoreWaits);
    if (Has(SectionKind::kExceptions))
      image.exceptions = Slots<Exception>(SectionKind::kExceptions);
    if (Has(SectionKind::kBackwardPasses))
      image.backward_passes = Slots<BackwardPass>(SectionKind::kBackwardPasses);
    if (Has(SectionKind::kModuleTurns))
      image.module_turns = Slots<ModuleTurn>(SectionKind::kModuleTurns);
    if (Has(SectionKind::kLinks)) {
      image.transports = Slots<Transport>(SectionKind::kTransports);
      image.links = Slots<Link>(SectionKind::kLinks, offsetof(Link, in_flight));
    }
    if (Has(SectionKind::kGpuSiteTimes)) {
      image.steps = Slots<StepTimes>(SectionKind::kSteps);
      image.step_windows = Slots<StepTimes>(SectionKind::kStepWindows);
      image.site_times = Slots<SiteTimes>(SectionKind::kSiteTimes);
      image.gpu_site_times = Slots<SiteTimes>(SectionKind::kGpuSiteTimes);
    }
    Scan<Stack>(SectionKind::kStacks, [&](const char* first, const char* second) {
      image.stacks.push_back(HeldRecord(first, second) ? RecordAt<Stack>(first) : Stack{});
    });
    if (format_version_ > 1) {
      image.python_lists = Text(SectionKind::kPythonLists);
      image.native_lists = Text(SectionKind::kNativeLists);
    }
    image.python_frames = Array<PythonFrame>(SectionKind::kPythonFrames);
    image.native_frames = Array<NativeFrame>(SectionKind::kNativeFrames);
    image.modules = Array<Module>(SectionKind::kModules);
    image.strings = Text(SectionKind::kStrings);
  }
  image.environment = Text(SectionKind::kEnvironment);

  const Process latest = ReadProcess();  // It tells what was lost during the copy.
  std::ranges::copy(latest.losses, image.process.losses);
  image.process.gpu_tracking = latest.gpu_tracking;
  image.process.profiling = latest.profiling;
  return image;
}

}  // namespace ncclspy::segment
