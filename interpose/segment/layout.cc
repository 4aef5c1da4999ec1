#include "interpose/segment/layout.h"

#include <algorithm>

#include "interpose/base/text.h"
#include "interpose/segment_format.h"

namespace ncclspy::preload {
namespace {

// The first 4 MiB hold an ordinary job, and serve where space is tight. What lies beyond goes
// mostly to the tables that only some jobs fill: peers, their histories, and stacks.
constexpr size_t kBasePages = (size_t{4} << 20) / kSectionAlignment;

struct Share {
  uint32_t record_size;
  uint32_t least_pages;
  uint32_t of_base;  // Thousandths of what is left there once every section has its least.
  uint32_t of_rest;  // Thousandths.
  uint32_t most_records = UINT32_MAX;
};

// In the order of SectionKind.
constexpr Share kShares[segment::kSectionCount] = {
    {sizeof(segment::Process), 1, 0, 0, 1},
    {sizeof(segment::Communicator), 1, 31, 20, UINT16_MAX},
    {sizeof(segment::Sequence), 1, 67, 322},
    {sizeof(segment::Departure), 1, 241, 215},
    {sizeof(segment::Checkpoint), 1, 62, 95},
    {sizeof(segment::Call), 1, 272, 45},
    {sizeof(segment::Thread), 1, 3, 2},
    {sizeof(segment::GpuProgress), 1, 3, 2},
    {sizeof(segment::SiteCount), 1, 63, 21},
    {sizeof(segment::Error), 1, 2, 0},
    {sizeof(segment::Stack), 1, 23, 23, UINT16_MAX},
    {sizeof(segment::PythonFrame), 1, 28, 43},
    {sizeof(segment::NativeFrame), 1, 14, 8},
    {sizeof(segment::Module), 1, 2, 1},
    {1, 1, 68, 59},   // Strings
    {1, 2, 0, 0},     // Environment
    {1, 1, 56, 105},  // Python lists
    {1, 1, 36, 27},   // Native lists
    {sizeof(segment::StoreWait), 1, 0, 0},
    {sizeof(segment::Exception), 1, 0, 0},
    {sizeof(segment::BackwardPass), 1, 0, 0},
    {sizeof(segment::ModuleTurn), 1, 0, 2, 1024},
    {sizeof(segment::Transport), 0, 0, 0, kMostTransports},
    {sizeof(segment::Link), 0, 0, 0, kMostLinks},
    {sizeof(segment::StepTimes), 1, 8, 0, 512},
    {sizeof(segment::StepTimes), 1, 2, 0, 128},
    {sizeof(segment::SiteTimes), 1, 19, 10, kMostSiteTimes},
    {sizeof(segment::SiteTimes), 0, 0, 0, kMostSiteTimes},
};

// What the optional records need is set aside before the rest is shared out.
size_t PagesSetAside(segment::SectionKind kind, size_t all_pages, OptionalRecords options) {
  using enum segment::SectionKind;
  const size_t transports = 1 + all_pages / 256;
  if (kind == kTransports && options.transport) return transports;
  if (kind == kLinks && options.transport) return all_pages / 16 - transports;
  if (kind == kGpuSiteTimes && (options.transport || options.gpu_progress)) return all_pages / 64;
  return 0;
}

constexpr uint32_t Total(uint32_t Share::* field) {
  uint32_t total = 0;
  for (const Share& share : kShares) total += share.*field;
  return total;
}
static_assert(Total(&Share::of_base) == 1000 && Total(&Share::of_rest) == 1000);

}  // namespace

void WriteLayout(char* base, size_t size, OptionalRecords options) {
  auto& header = *reinterpret_cast<segment::Header*>(base);
  std::memcpy(header.magic, segment::kMagic, sizeof(header.magic));
  header.format_version = segment::kFormatVersion;
  header.section_count = segment::kSectionCount;
  header.file_size = size;
  CopyText(header.writer_version, NCCLSPY_VERSION);

  auto* sections = reinterpret_cast<segment::Section*>(base + sizeof(header));
  const size_t file_pages = size / kSectionAlignment;
  size_t all_pages = file_pages;
  for (uint32_t i = 0; i < segment::kSectionCount; ++i)
    all_pages -= PagesSetAside(static_cast<segment::SectionKind>(i + 1), file_pages, options);
  const size_t rest_pages = all_pages - std::min(all_pages, kBasePages);
  const size_t base_pages = all_pages - rest_pages - 1 - Total(&Share::least_pages);
  size_t offset = kSectionAlignment;
  for (uint32_t i = 0; i < segment::kSectionCount; ++i) {
    const Share& share = kShares[i];
    const auto kind = static_cast<segment::SectionKind>(i + 1);
    const size_t pages = PagesSetAside(kind, file_pages, options) + share.least_pages +
                         (base_pages * share.of_base + rest_pages * share.of_rest) / 1000;
    const size_t fitting = pages * kSectionAlignment / share.record_size;
    sections[i] = {.kind = kind,
                   .record_size = share.record_size,
                   .offset = offset,
                   .capacity = fitting < share.most_records ? fitting : share.most_records};
    offset += pages * kSectionAlignment;
  }
}

}  // namespace ncclspy::preload
