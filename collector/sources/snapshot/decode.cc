#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <memory>

#include "absl/strings/str_cat.h"
#include "collector/base/parallel.h"
#include "collector/sources/pools.h"
#include "collector/sources/snapshot/compression.h"
#include "collector/sources/snapshot/field_reader.h"
#include "collector/sources/snapshot/process_detail.h"
#include "collector/sources/snapshot/snapshot.h"

namespace ncclspy::snapshot {
namespace {

struct Block {
  BlockKind kind;
  std::string_view stored;
};

// What follows a header.
struct Body {
  uint32_t format_version = 0;
  std::string_view summary;
  uint64_t detail_size = 0;
  DetailPlace detail;
};

// `bytes_after`: how many the input has beyond the header.
Header ParseHeader(std::string_view bytes, uint64_t bytes_after) {
  if (!bytes.starts_with(kMagic)) throw BadInput("it is not a snapshot");
  Header header;
  if (bytes.size() < sizeof header) throw BadInput("it is cut short");
  std::memcpy(&header, bytes.data(), sizeof header);
  if (header.format_version > kFormatVersion) {
    throw BadInput(absl::StrCat("it is a snapshot of format ", header.format_version,
                                ", and this ncclspy reads up to format ", kFormatVersion,
                                "; use a newer ncclspy"));
  }
  if (header.format_version == 1) header.detail_size = 0;
  if (bytes_after < header.body_size) throw BadInput("it is cut short");
  if (header.format_version == 0 || header.detail_size > header.body_size) ThrowMalformed();
  return header;
}

Body Verified(const Header& header, std::string_view summary) {
  if (Checksum(summary) != header.summary_checksum)
    throw BadInput("it is corrupt (its checksum is wrong)");
  return {header.format_version, summary, header.detail_size};
}

// Takes one snapshot off the front of `bytes`, which are part of `owner` if there is one.
Body TakeBody(std::string_view& bytes, const std::shared_ptr<const std::string>& owner) {
  const Header header = ParseHeader(bytes, bytes.size() - std::min(bytes.size(), sizeof(Header)));
  Body body = Verified(header, bytes.substr(sizeof header, header.body_size - header.detail_size));
  const std::string_view detail =
      bytes.substr(sizeof header + body.summary.size(), header.detail_size);
  body.detail.memory = owner ? owner : std::make_shared<const std::string>(detail);
  body.detail.offset = owner ? detail.data() - owner->data() : 0;
  bytes.remove_prefix(sizeof header + header.body_size);
  return body;
}

std::vector<Block> SplitBlocks(std::string_view body) {
  std::vector<Block> blocks;
  while (!body.empty()) {
    BlockHeader header;
    if (body.size() < sizeof header) ThrowMalformed();
    std::memcpy(&header, body.data(), sizeof header);
    body.remove_prefix(sizeof header);
    if (body.size() < header.stored_size) ThrowMalformed();
    if (header.kind >= BlockKind::kTables && header.kind <= BlockKind::kFrameIndex) {
      blocks.push_back({header.kind, body.substr(0, header.stored_size)});
    }
    body.remove_prefix(header.stored_size);
  }
  return blocks;
}

std::string UnpackBlock(std::string_view stored, Context& context) {
  context.Spend(UnpackedSize(stored));
  return Uncompress(stored);
}

template <typename Record>
std::vector<Record> ReadRecords(std::string_view stored, Context& context) {
  const std::string bytes = UnpackBlock(stored, context);
  std::vector<Record> records;
  for (FieldReader reader(bytes, context); !reader.done();) {
    context.Spend(sizeof(Record));
    reader(records.emplace_back());
    if constexpr (requires { Normalise(records.back()); }) Normalise(records.back());
  }
  return records;
}

std::vector<Process> ReadSummaries(std::string_view stored,
                                   const std::shared_ptr<const DetailFrames>& frames,
                                   Context& context) {
  const std::string bytes = UnpackBlock(stored, context);
  std::vector<Process> processes;
  for (FieldReader reader(bytes, context); !reader.done();) {
    context.Spend(sizeof(Process));
    const auto detail = std::make_shared<ProcessDetail>(frames);
    const std::shared_ptr<PackedDetail> packed = detail;
    Process& process = processes.emplace_back(Process{.packed = packed});
    reader.ReferTo(packed);
    reader(process);
    Normalise(process);
    detail->SetBounds(BoundsOf(process));
  }
  return processes;
}

template <typename Value>
const Value& Entry(const std::vector<Value>& table, uint32_t place) {
  if (place >= table.size()) ThrowMalformed();
  return table[place];
}

std::vector<Frame> BuildFrames(const Tables& tables, const std::vector<uint32_t>& places,
                               Context& context) {
  context.Spend(places.size() * sizeof(Frame));
  std::vector<Frame> frames;
  frames.reserve(places.size());
  for (const uint32_t place : places) {
    const StoredFrame& stored = tables.frames[place];
    const Frame& frame =
        frames.emplace_back(Frame{tables.strings[stored.function], tables.strings[stored.file],
                                  stored.line, tables.strings[stored.module], stored.offset});
    context.Spend(frame.function.size() + frame.file.size() + frame.module.size());
  }
  return frames;
}

// Nodes of one job hold the same stacks, so most are found in the pool and never built.
void ShareTables(const Tables& tables, Context& context, SharedTables& shared) {
  Pools& pools = *context.pools;
  std::vector<uint64_t> strings;
  strings.reserve(tables.strings.size());
  for (const std::string& text : tables.strings) strings.push_back(ContentHash(text));
  std::vector<uint64_t> frames;
  frames.reserve(tables.frames.size());
  for (const StoredFrame& f : tables.frames) {
    frames.push_back(ContentHash(Entry(strings, f.function), Entry(strings, f.file), f.line,
                                 Entry(strings, f.module), f.offset));
  }
  for (const StoredStack& stack : tables.stacks) {
    uint64_t print = ContentHash(stack.site, stack.python_is_earlier, stack.python.size());
    for (const uint32_t place : stack.python) print = ContentHash(print, Entry(frames, place));
    for (const uint32_t place : stack.native) print = ContentHash(print, Entry(frames, place));
    shared.stacks.push_back(pools.stacks.Get(print, [&] {
      return Stack{stack.site, BuildFrames(tables, stack.python, context),
                   BuildFrames(tables, stack.native, context), stack.python_is_earlier};
    }));
  }
  for (const std::vector<int>& ranks : tables.rank_lists) {
    if (std::ranges::any_of(ranks, [](int r) { return r < 0 || r >= kMostRanks; })) {
      ThrowMalformed();
    }
    shared.rank_lists.push_back(pools.rank_lists.Get(ContentHash(ranks), [&] { return ranks; }));
  }
}

// Snapshots of other runs may be read along with this one, and must not inherit what it reports.
void TieToOwnJobs(Evidence& evidence) {
  const Process* newest = nullptr;
  const auto birth = [](const Process& process) { return process.started + process.unix_offset; };
  for (const Process& process : evidence.processes) {
    if (!process.has(Facet::kHeartbeat)) continue;
    if (newest == nullptr || birth(process) > birth(*newest)) newest = &process;
  }
  if (newest == nullptr) return;
  const uint64_t newest_key = KeyOf(*newest);
  for (Event& event : evidence.events) {
    if (event.job_of_process == 0) event.job_of_process = newest_key;
  }
  // Beyond this, gaps are left to concern every job.
  constexpr size_t kMostTies = 1 << 18;
  if (evidence.gaps.empty() || evidence.gaps.size() * evidence.processes.size() > kMostTies) return;
  std::set<uint64_t> keys;
  for (const Process& process : evidence.processes) keys.insert(KeyOf(process));
  for (const std::string& gap : evidence.gaps) evidence.processes_by_gap[gap] = keys;
}

std::string_view OnlyBlock(const std::vector<Block>& blocks, BlockKind kind) {
  const auto block = std::ranges::find(blocks, kind, &Block::kind);
  return block != blocks.end() ? block->stored : std::string_view();
}

Evidence DecodeBody(Body body, Pools& pools) {
  const uint64_t most_unpacked = MostUnpacked(body.summary.size() + body.detail_size);
  Context context = {static_cast<int64_t>(most_unpacked), &pools};
  const std::vector<Block> blocks = SplitBlocks(body.summary);
  const std::string_view stored_tables = OnlyBlock(blocks, BlockKind::kTables);
  context.tables = pools.tables.Get(ContentHash(stored_tables), [&] {
    SharedTables shared;
    if (stored_tables.empty()) return shared;
    for (const Tables& tables : ReadRecords<Tables>(stored_tables, context))
      ShareTables(tables, context, shared);
    return shared;
  });
  const std::string_view index = OnlyBlock(blocks, BlockKind::kFrameIndex);
  const auto frames = std::make_shared<const DetailFrames>(
      std::move(body.detail), body.detail_size, index.empty() ? "" : UnpackBlock(index, context),
      most_unpacked, pools.frames);

  std::vector<Evidence> parts(blocks.size());
  ParallelFor(blocks.size(), [&](size_t i) {
    const auto& [kind, stored] = blocks[i];
    if (kind == BlockKind::kProcesses) {
      parts[i].processes = body.format_version == 1 ? ReadRecords<Process>(stored, context)
                                                    : ReadSummaries(stored, frames, context);
    }
    if (kind == BlockKind::kEvents) parts[i].events = ReadRecords<Event>(stored, context);
    if (kind == BlockKind::kGaps) parts[i].gaps = ReadRecords<std::string>(stored, context);
  });
  Evidence evidence;
  for (Evidence& part : parts) evidence.Append(std::move(part));
  if (std::erase_if(evidence.events, [](const Event& e) { return e.code == Code::kNone; }) > 0) {
    evidence.gaps.emplace_back(
        "A snapshot holds messages with codes that this release lacks; use a newer ncclspy.");
  }
  TieToOwnJobs(evidence);
  return evidence;
}

Evidence DecodeInARow(std::string_view bytes, const std::shared_ptr<const std::string>& owner,
                      const std::string& name, Pools& pools) {
  // Each attempt may check the rest of the input, so their number is limited.
  constexpr size_t kMostUnreadable = 64;
  Evidence evidence;
  if (LooksLikeSnapshot(bytes) && bytes.substr(8).starts_with("\r\r\n")) {
    evidence.gaps.push_back(SkippedInput(
        name, "a terminal changed its line ends; copy it without one (no ssh -t or kubectl -t)"));
    return evidence;
  }
  size_t unreadable = 0;
  for (size_t number = 1; !bytes.empty() || number == 1; ++number) {
    std::string_view rest = bytes;
    try {
      evidence.Append(DecodeBody(TakeBody(rest, owner), pools));
    } catch (const BadInput& problem) {
      // One that was cut within its detail has taken the start of the next for its own.
      rest = bytes.substr(std::min(bytes.find(kMagic, 1), bytes.size()));
      const bool give_up = ++unreadable == kMostUnreadable;
      const bool whole = number == 1 && rest.empty();
      evidence.gaps.push_back(SkippedInput(
          whole ? name
                : absl::StrCat(give_up ? "the rest" : absl::StrCat("part ", number), " of ", name),
          problem.what()));
      if (give_up) break;
    }
    bytes = rest;
  }
  return evidence;
}

std::string ReadAt(int fd, uint64_t offset, uint64_t size) {
  std::string bytes(size, 0);
  if (pread(fd, bytes.data(), size, static_cast<off_t>(offset)) != std::ssize(bytes))
    throw BadInput("it is cut short");
  return bytes;
}

}  // namespace
}  // namespace ncclspy::snapshot

namespace ncclspy {

bool LooksLikeSnapshot(std::string_view first_bytes) {
  // Without its line ends, so that a file which a terminal has mangled is still named as one.
  return first_bytes.starts_with(snapshot::kMagic.substr(0, 8));
}

Evidence DecodeSnapshots(std::string_view bytes, const std::string& name, Pools* pools) {
  Pools own_pools;
  return snapshot::DecodeInARow(bytes, nullptr, name, pools ? *pools : own_pools);
}

Evidence DecodeSnapshots(const std::shared_ptr<const std::string>& bytes, const std::string& name,
                         Pools& pools) {
  return snapshot::DecodeInARow(*bytes, bytes, name, pools);
}

std::optional<Evidence> ReadSnapshotSummary(int fd, const std::string& path, Pools& pools) {
  constexpr uint64_t kHeaderSize = sizeof(snapshot::Header);
  struct stat about = {};
  if (fstat(fd, &about) != 0) return std::nullopt;
  try {
    const uint64_t body_size = about.st_size - kHeaderSize;
    const auto header = snapshot::ParseHeader(snapshot::ReadAt(fd, 0, kHeaderSize), body_size);
    if (header.body_size != body_size || header.detail_size == 0) return std::nullopt;
    const std::string summary = snapshot::ReadAt(fd, kHeaderSize, body_size - header.detail_size);
    snapshot::Body body = snapshot::Verified(header, summary);
    body.detail = {.path = path, .offset = kHeaderSize + summary.size()};
    return snapshot::DecodeBody(std::move(body), pools);
  } catch (const BadInput&) {
    return std::nullopt;  // Reading it whole says what is wrong, and saves what can be saved.
  }
}

void PackDetail(std::vector<Process>& processes, Pools& pools) {
  if (std::ranges::all_of(processes, [](const Process& p) { return p.packed != nullptr; })) return;
  const std::string bytes = EncodeSnapshot({std::move(processes)});
  processes = DecodeSnapshots(bytes, "", &pools).processes;
}

}  // namespace ncclspy
