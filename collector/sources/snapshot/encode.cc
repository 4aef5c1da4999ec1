#include <bit>
#include <cstring>
#include <map>
#include <stdexcept>
#include <tuple>
#include <typeindex>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_cat.h"
#include "collector/model/digests.h"
#include "collector/sources/snapshot/compression.h"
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

template <typename Plain>
void AppendPlain(const Plain& value, std::string& bytes) {
  bytes.append(reinterpret_cast<const char*>(&value), sizeof value);
}

void AppendBlock(BlockKind kind, std::string_view bytes, std::string& summary) {
  const std::string frame = Compress(bytes);
  AppendPlain(BlockHeader{kind, static_cast<uint32_t>(frame.size())}, summary);
  summary += frame;
}

// Gathers pieces into frames. Each frame has pieces of one type, since a pass reads only one.
class DetailBuilder {
 public:
  PiecePlace Add(std::type_index type, std::string_view piece, uint64_t memory) {
    OpenFrame& open = open_[type];
    if (open.bytes.size() + piece.size() > PiecePlace::kFrameSize) Close(open);
    if (open.bytes.empty()) {
      open.number = frames_.size();
      frames_.emplace_back();
    }
    const PiecePlace place = {open.number, open.bytes.size(), std::bit_width(memory / 2 | 1)};
    open.bytes += piece;
    return place;
  }

  // Returns the detail.
  std::string Finish(std::string& index) {
    for (auto& [type, open] : open_) Close(open);
    std::string detail;
    for (const std::string& frame : std::exchange(frames_, {})) {
      AppendPlain(FrameEntry{static_cast<uint32_t>(frame.size()), Checksum(frame)}, index);
      detail += frame;
    }
    return detail;
  }

 private:
  struct OpenFrame {
    uint64_t number = 0;
    std::string bytes;
  };

  void Close(OpenFrame& open) {
    if (!open.bytes.empty()) frames_[open.number] = Compress(open.bytes);
    open.bytes.clear();
  }

  std::map<std::type_index, OpenFrame> open_;
  std::vector<std::string> frames_;
};

class FieldWriter {
 public:
  FieldWriter(TableBuilder& shared, DetailBuilder& detail) : shared_(shared), detail_(detail) {}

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
  void TakeBlock(BlockKind kind, std::string& summary) {
    AppendBlock(kind, bytes_, summary);
    memory_ += bytes_.size();
    bytes_.clear();
  }

  size_t pending() const { return bytes_.size(); }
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
  void Put(const Boxed<Value>& value) {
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

  template <typename Value>
  void Put(const SharedList<Value>& values) {
    PutNumber(values.size());
    memory_ += values.size() * sizeof(Value);
    for (const Value& value : values) Put(value);
  }

  template <typename Value>
  void Put(const Deferred<Value>& value) {
    if (value.is_unset()) return PutNumber(0);
    FieldWriter piece(shared_, detail_);
    if constexpr (std::is_same_v<Value, Histories>) piece(issued_);
    piece(*value.Peek());
    const PiecePlace place = detail_.Add(typeid(Value), piece.bytes_, piece.memory_);
    memory_ += place.memory();
    PutNumber(place.number());
  }

  void Put(const Sequence& sequence) {
    issued_ = sequence.issued;
    Put<Sequence>(sequence);
  }

  void Put(const CallList& calls) {
    std::vector<CallList::Chunk> earlier(CallList::ChunksFor(calls.size()));
    for (size_t number = 0; number < earlier.size(); ++number)
      earlier[number] = calls.CutChunk(number);
    const std::vector latest(calls.latest().begin(), calls.latest().end());
    memory_ += calls.size() * sizeof(Call);
    PutSized([&] { (*this)(calls.size(), latest, earlier); });
  }

  void Put(Process process) {
    AddDigests(process);
    Put<Process>(process);
  }

  std::string bytes_;
  TableBuilder& shared_;
  DetailBuilder& detail_;
  uint64_t issued_ = 0;  // Of the sequence being written, against which its histories are checked.
  uint64_t memory_ = 0;
};

void AppendBlocks(BlockKind kind, const auto& records, FieldWriter& writer, std::string& summary) {
  for (const auto& record : records) {
    writer(record);
    if (writer.pending() >= kBlockTarget || &record == &records.back())
      writer.TakeBlock(kind, summary);
  }
}

void PadToFit(uint64_t memory, uint64_t detail_size, std::string& summary) {
  const uint64_t allowed = MostUnpacked(summary.size() + detail_size);
  if (memory <= allowed) return;
  const auto size = static_cast<uint32_t>((memory - allowed) / kUnpackedBytesPerByte);
  AppendPlain(BlockHeader{BlockKind::kPadding, size}, summary);
  summary.append(size, '\0');
}

// For when the processes have been written, which has unpacked all their detail.
std::vector<std::string> WithLostDetail(const Evidence& evidence) {
  std::vector<std::string> gaps = evidence.gaps;
  for (const Process& process : evidence.processes) {
    if (process.packed == nullptr || process.packed->loss().empty()) continue;
    const std::string gap = absl::StrCat("On ", process.host, ", ", process.packed->loss(), ".");
    if (gaps.empty() || gaps.back() != gap) gaps.push_back(gap);
  }
  return gaps;
}

}  // namespace
}  // namespace ncclspy::snapshot

namespace ncclspy {

std::string EncodeSnapshot(const Evidence& evidence) {
  using snapshot::BlockKind;
  snapshot::TableBuilder tables;
  snapshot::DetailBuilder pieces;
  snapshot::FieldWriter writer(tables, pieces);
  std::string summary;
  snapshot::AppendBlocks(BlockKind::kProcesses, evidence.processes, writer, summary);
  snapshot::AppendBlocks(BlockKind::kEvents, evidence.events, writer, summary);
  snapshot::AppendBlocks(BlockKind::kGaps, snapshot::WithLostDetail(evidence), writer, summary);
  writer(tables.tables());
  writer.TakeBlock(BlockKind::kTables, summary);
  std::string index;
  std::string bytes = pieces.Finish(index);
  snapshot::AppendBlock(BlockKind::kFrameIndex, index, summary);
  snapshot::PadToFit(writer.memory() + index.size(), bytes.size(), summary);

  snapshot::Header header = {.format_version = snapshot::kFormatVersion,
                             .body_size = summary.size() + bytes.size(),
                             .summary_checksum = snapshot::Checksum(summary),
                             .detail_size = static_cast<uint32_t>(bytes.size())};
  if (header.detail_size != bytes.size())
    throw std::length_error("the snapshot would exceed the limit of 4 GiB; keep a file per node.");
  snapshot::kMagic.copy(header.magic, sizeof header.magic);
  summary.insert(0, reinterpret_cast<const char*>(&header), sizeof header);
  bytes.insert(0, summary);
  return bytes;
}

}  // namespace ncclspy
