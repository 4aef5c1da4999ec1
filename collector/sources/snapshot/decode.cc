#include <zstd.h>

#include <algorithm>
#include <cstring>
#include <memory>

#include "absl/strings/str_cat.h"
#include "collector/base/parallel.h"
#include "collector/sources/pools.h"
#include "collector/sources/snapshot/field_reader.h"
#include "collector/sources/snapshot/snapshot.h"

namespace ncclspy::snapshot {
namespace {

struct Block {
  BlockKind kind;
  std::string_view stored;
};

// Takes one snapshot off the front of `bytes` and returns its verified body.
std::string_view TakeBody(std::string_view& bytes) {
  if (!bytes.starts_with(kMagic)) throw BadInput("it is not a snapshot");
  Header header;
  if (bytes.size() < sizeof header) throw BadInput("it is cut short");
  std::memcpy(&header, bytes.data(), sizeof header);
  if (header.format_version > kFormatVersion) {
    throw BadInput(absl::StrCat("it is a snapshot of format ", header.format_version,
                                ", and this ncclspy reads format ", kFormatVersion,
                                "; use a newer ncclspy"));
  }
  const std::string_view body = bytes.substr(sizeof header, header.body_size);
  if (body.size() < header.body_size) throw BadInput("it is cut short");
  if (header.format_version == 0 || Checksum(body) != header.body_checksum) {
    throw BadInput("it is corrupt (its checksum is wrong)");
  }
  bytes.remove_prefix(sizeof header + body.size());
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
    if (header.kind >= BlockKind::kTables && header.kind <= BlockKind::kGaps) {
      blocks.push_back({header.kind, body.substr(0, header.stored_size)});
    }
    body.remove_prefix(header.stored_size);
  }
  return blocks;
}

template <typename Record>
std::vector<Record> ReadRecords(std::string_view stored, Context& context) {
  const uint64_t size = ZSTD_getFrameContentSize(stored.data(), stored.size());
  if (size == ZSTD_CONTENTSIZE_UNKNOWN || size == ZSTD_CONTENTSIZE_ERROR) ThrowMalformed();
  context.Spend(size);
  const auto bytes = std::make_unique_for_overwrite<char[]>(size);
  if (ZSTD_decompress(bytes.get(), size, stored.data(), stored.size()) != size) ThrowMalformed();

  std::vector<Record> records;
  for (FieldReader reader({bytes.get(), size}, context); !reader.done();) {
    context.Spend(sizeof(Record));
    reader(records.emplace_back());
    if constexpr (requires { Normalise(records.back()); }) Normalise(records.back());
  }
  return records;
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
void ShareTables(const Tables& tables, Pools& pools, Context& context) {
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
    context.stacks.push_back(pools.stacks.Get(print, [&] {
      return Stack{stack.site, BuildFrames(tables, stack.python, context),
                   BuildFrames(tables, stack.native, context), stack.python_is_earlier};
    }));
  }
  for (const std::vector<int>& ranks : tables.rank_lists) {
    if (std::ranges::any_of(ranks, [](int r) { return r < 0 || r >= kMostRanks; })) {
      ThrowMalformed();
    }
    context.rank_lists.push_back(pools.rank_lists.Get(ContentHash(ranks), [&] { return ranks; }));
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

Evidence DecodeBody(std::string_view body, Pools& pools) {
  Context context = {
      static_cast<int64_t>(kFreeUnpackedBytes + body.size() * kUnpackedBytesPerByte)};
  const std::vector<Block> blocks = SplitBlocks(body);
  for (const auto& [kind, stored] : blocks) {
    if (kind != BlockKind::kTables) continue;
    for (const Tables& tables : ReadRecords<Tables>(stored, context)) {
      ShareTables(tables, pools, context);
    }
  }
  std::vector<Evidence> parts(blocks.size());
  ParallelFor(blocks.size(), [&](size_t i) {
    const auto& [kind, stored] = blocks[i];
    if (kind == BlockKind::kProcesses) parts[i].processes = ReadRecords<Process>(stored, context);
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

}  // namespace
}  // namespace ncclspy::snapshot

namespace ncclspy {

bool LooksLikeSnapshot(std::string_view first_bytes) {
  // Without its line ends, so that a file which a terminal has mangled is still named as one.
  return first_bytes.starts_with(snapshot::kMagic.substr(0, 8));
}

Evidence DecodeSnapshots(std::string_view bytes, const std::string& name, Pools* pools) {
  // Each attempt may check the rest of the input, so their number is limited.
  constexpr size_t kMostUnreadable = 64;
  Pools own_pools;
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
      evidence.Append(snapshot::DecodeBody(snapshot::TakeBody(rest), pools ? *pools : own_pools));
    } catch (const BadInput& problem) {
      if (rest.size() == bytes.size()) {
        rest = bytes.substr(std::min(bytes.find(snapshot::kMagic, 1), bytes.size()));
      }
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

}  // namespace ncclspy
