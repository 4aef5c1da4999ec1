#include <zstd.h>

#include <bit>
#include <cstring>
#include <new>
#include <tuple>

#include "absl/container/flat_hash_map.h"
#include "collector/sources/snapshot/fields.h"
#include "collector/sources/snapshot/layout.h"
#include "collector/sources/snapshot/snapshot.h"

namespace ncclspy::snapshot {
namespace {

// Blocks are unpacked one per core, and small ones stay in its cache.
constexpr size_t kBlockTarget = 512 << 10;

// Gives each distinct string, frame, stack and rank list its place in the Tables.
class TableBuilder {
 public:
  uint32_t Refer(const Stack& stack) {
    const auto [known, is_new] = stack_places_.try_emplace(&stack, tables_.stacks.size() + 1);
    if (is_new) {
      tables_.stacks.push_back(
          {stack.site, AddFrames(stack.python), AddFrames(stack.native), stack.python_is_earlier});
    }
    return known->second;
  }

  uint32_t Refer(const std::vector<int>& ranks) {
    const auto [known, is_new] = list_places_.try_emplace(&ranks, tables_.rank_lists.size() + 1);
    if (is_new) tables_.rank_lists.push_back(ranks);
    return known->second;
  }

  const Tables& tables() const { return tables_; }
  uint64_t frame_memory() const { return frame_memory_; }

 private:
  uint32_t AddString(const std::string& text) {
    const auto [known, is_new] = string_places_.try_emplace(text, tables_.strings.size());
    if (is_new) tables_.strings.push_back(text);
    frame_memory_ += text.size();
    return known->second;
  }

  std::vector<uint32_t> AddFrames(const std::vector<Frame>& frames) {
    std::vector<uint32_t> places;
    for (const Frame& frame : frames) {
      const StoredFrame f = {AddString(frame.function), AddString(frame.file), frame.line,
                             AddString(frame.module), frame.offset};
      const auto [known, is_new] = frame_places_.try_emplace(
          std::tuple(f.function, f.file, f.line, f.module, f.offset), tables_.frames.size());
      if (is_new) tables_.frames.push_back(f);
      places.push_back(known->second);
      frame_memory_ += sizeof(Frame);
    }
    return places;
  }

  Tables tables_;
  uint64_t frame_memory_ = 0;
  absl::flat_hash_map<std::string, uint32_t> string_places_;
  absl::flat_hash_map<std::tuple<uint32_t, uint32_t, int, uint32_t, uint64_t>, uint32_t>
      frame_places_;
  absl::flat_hash_map<const void*, uint32_t> stack_places_;
  absl::flat_hash_map<const void*, uint32_t> list_places_;
};

class FieldWriter {
 public:
  void operator()(const auto&... fields) { (Put(fields), ...); }

  void Column(const auto& rows, bool as_differences, auto get, auto /*set*/) {
    uint64_t previous = 0;
    for (const auto& row : rows) {
      const uint64_t value = get(row);
      PutNumber(as_differences ? ZigZag(value - previous) : value);
      previous = value;
    }
  }

  // Compresses what was written since the last block.
  std::string TakeBlock(BlockKind kind) {
    std::string block(sizeof(BlockHeader) + ZSTD_compressBound(bytes_.size()), 0);
    const size_t size =
        ZSTD_compress(block.data() + sizeof(BlockHeader), block.size() - sizeof(BlockHeader),
                      bytes_.data(), bytes_.size(), ZSTD_CLEVEL_DEFAULT);
    if (ZSTD_isError(size)) throw std::bad_alloc();
    const BlockHeader header = {kind, static_cast<uint32_t>(size)};
    std::memcpy(block.data(), &header, sizeof header);
    block.resize(sizeof header + size);
    memory_ += bytes_.size();
    bytes_.clear();
    return block;
  }

  size_t pending() const { return bytes_.size(); }
  const Tables& tables() const { return shared_.tables(); }
  // At least what the reader will count against its limit.
  uint64_t memory() const { return memory_ + shared_.frame_memory(); }

 private:
  void PutNumber(uint64_t value) {
    for (; value >= 0x80; value >>= 7) bytes_.push_back(static_cast<char>(value | 0x80));
    bytes_.push_back(static_cast<char>(value));
  }

  // Writes the size of a record before it, which is known only afterwards.
  void PutSized(const auto& put_fields) {
    const size_t start = bytes_.size();
    put_fields();
    const size_t size = bytes_.size() - start;
    PutNumber(size);
    const std::string prefix = bytes_.substr(start + size);
    bytes_.resize(start + size);
    bytes_.insert(start, prefix);
  }

  template <typename Value>
  void Put(const Value& value) {
    if constexpr (std::is_class_v<Value>) {
      memory_ += sizeof(Value);
      PutSized([&] { Fields(*this, value); });
    } else if constexpr (std::is_floating_point_v<Value>) {
      PutNumber(std::bit_cast<uint64_t>(value));
    } else {
      PutNumber(std::is_signed_v<Value> ? ZigZag(static_cast<uint64_t>(value))
                                        : static_cast<uint64_t>(value));
    }
  }

  void Put(Code code) { Put(std::string(Name(code))); }

  void Put(const std::string& text) {
    memory_ += sizeof(std::string);
    PutNumber(text.size());
    bytes_.append(text);
  }

  template <typename Value>
  void Put(const std::optional<Value>& value) {
    PutNumber(value.has_value());
    if (value) Put(*value);
  }

  template <typename Value>
  void Put(const std::shared_ptr<const Value>& value) {
    PutNumber(value ? shared_.Refer(*value) : 0);
  }

  template <typename Value>
  void Put(const std::vector<Value>& values) {
    PutNumber(values.size());
    memory_ += values.size() * sizeof(Value);
    if constexpr (CallRow<Value>) {
      PutSized([&] { Columns(*this, values); });
    } else {
      for (const Value& value : values) Put(value);
    }
  }

  std::string bytes_;
  TableBuilder shared_;
  uint64_t memory_ = 0;
};

void AppendBlocks(BlockKind kind, const auto& records, FieldWriter& writer, std::string& body) {
  for (const auto& record : records) {
    writer(record);
    if (writer.pending() >= kBlockTarget || &record == &records.back()) {
      body += writer.TakeBlock(kind);
    }
  }
}

void PadToFit(uint64_t memory, std::string& body) {
  const uint64_t allowed = kFreeUnpackedBytes + body.size() * kUnpackedBytesPerByte;
  if (memory <= allowed) return;
  const BlockHeader header = {BlockKind::kPadding,
                              static_cast<uint32_t>((memory - allowed) / kUnpackedBytesPerByte)};
  body.append(reinterpret_cast<const char*>(&header), sizeof header);
  body.append(header.stored_size, '\0');
}

}  // namespace
}  // namespace ncclspy::snapshot

namespace ncclspy {

std::string EncodeSnapshot(const Evidence& evidence) {
  using snapshot::BlockKind;
  snapshot::FieldWriter writer;
  std::string body;
  snapshot::AppendBlocks(BlockKind::kProcesses, evidence.processes, writer, body);
  snapshot::AppendBlocks(BlockKind::kEvents, evidence.events, writer, body);
  snapshot::AppendBlocks(BlockKind::kGaps, evidence.gaps, writer, body);
  writer(writer.tables());
  body += writer.TakeBlock(BlockKind::kTables);
  snapshot::PadToFit(writer.memory(), body);

  snapshot::Header header = {.format_version = snapshot::kFormatVersion,
                             .body_size = body.size(),
                             .body_checksum = snapshot::Checksum(body)};
  snapshot::kMagic.copy(header.magic, sizeof header.magic);
  return body.insert(0, reinterpret_cast<const char*>(&header), sizeof header);
}

}  // namespace ncclspy
