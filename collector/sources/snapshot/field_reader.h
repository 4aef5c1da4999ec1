#pragma once

#include <algorithm>
#include <atomic>
#include <bit>
#include <cstdint>
#include <limits>
#include <memory>
#include <string_view>
#include <vector>

#include "collector/sources/normalise.h"
#include "collector/sources/pools.h"
#include "collector/sources/snapshot/fields.h"
#include "collector/sources/snapshot/layout.h"

namespace ncclspy::snapshot {

// What the blocks of one snapshot share while they are read.
struct Context {
  std::atomic<int64_t> memory_left;
  Pools* pools = nullptr;
  std::shared_ptr<const SharedTables> tables;

  void Spend(uint64_t bytes) {
    if (bytes > std::numeric_limits<uint32_t>::max() ||
        memory_left.fetch_sub(static_cast<int64_t>(bytes)) < static_cast<int64_t>(bytes)) {
      throw BadInput("it unpacks to more than the limit of 64 MiB plus 256 times its size");
    }
  }
};

[[noreturn]] inline void ThrowMalformed() { throw BadInput("it is corrupt"); }

// Reads what FieldWriter wrote. Throws BadInput.
class FieldReader {
 public:
  FieldReader(std::string_view bytes, Context& context)
      : next_(bytes.data()), end_(bytes.data() + bytes.size()), context_(context) {}

  bool done() const { return next_ == end_; }
  // For the process that comes next, which then has pieces in place of its bulky parts.
  void ReferTo(const std::shared_ptr<PackedDetail>& detail) { detail_ = &detail; }

  // Fields beyond the end of the record came with a later release, and keep their defaults.
  void operator()(auto&... fields) { ((done() ? void() : Get(fields)), ...); }

  void Column(auto& rows, bool as_differences, auto /*get*/, auto set) {
    if (done()) return;
    const char* next = next_;  // A local stays in a register, whatever `set` may write to.
    const char* const end = end_;
    uint64_t value = 0;
    for (auto& row : rows) {
      const uint64_t stored = TakeNumber(next, end);
      value = as_differences ? value + UnZigZag(stored) : stored;
      set(row, value);
    }
    next_ = next;
  }

 private:
  static constexpr uint64_t kMostCalls = uint64_t{1} << 32;

  [[gnu::always_inline]] static uint64_t TakeNumber(const char*& next, const char* end) {
    if (next != end && static_cast<uint8_t>(*next) < 0x80) [[likely]] {
      return static_cast<uint8_t>(*next++);
    }
    uint64_t value = 0;
    for (int shift = 0; shift < 64 && next != end; shift += 7) {
      const auto byte = static_cast<uint8_t>(*next++);
      value |= static_cast<uint64_t>(byte & 0x7f) << shift;
      if (byte < 0x80) return value;
    }
    ThrowMalformed();
  }

  uint64_t GetNumber() { return TakeNumber(next_, end_); }

  // A number of things that take at least a byte each.
  size_t GetCount() {
    const uint64_t count = GetNumber();
    if (count > static_cast<size_t>(end_ - next_)) ThrowMalformed();
    return count;
  }

  std::string_view GetSized() {
    const size_t size = GetCount();
    return {std::exchange(next_, next_ + size), size};
  }

  FieldReader GetRecord() {
    FieldReader record(GetSized(), context_);
    record.detail_ = detail_;
    return record;
  }

  template <typename Value>
  void Get(Value& value) {
    if constexpr (std::is_class_v<Value>) {
      FieldReader record = GetRecord();
      Fields(record, value);
    } else if constexpr (std::is_floating_point_v<Value>) {
      value = std::bit_cast<Value>(GetNumber());
    } else {
      value = static_cast<Value>(std::is_signed_v<Value> ? UnZigZag(GetNumber()) : GetNumber());
    }
  }

  void Get(std::string& text) { text = GetSized(); }
  void Get(Code& code) { code = CodeNamed(GetSized()); }
  void Get(StackRef& stack) { stack = GetShared(context_.tables->stacks); }
  void Get(std::shared_ptr<const std::vector<int>>& list) {
    list = GetShared(context_.tables->rank_lists);
  }

  template <typename Pointer>
  const Pointer& GetShared(const std::vector<Pointer>& table) {
    static const Pointer kNone;
    const uint64_t place = GetNumber();
    if (place > table.size()) ThrowMalformed();
    return place != 0 ? table[place - 1] : kNone;
  }

  // Twins have the same bytes here, and so only the first of them is read.
  template <typename Value>
  void Get(SharedList<Value>& list) {
    FieldReader from_start = *this;
    const size_t count = GetCount();
    if (count == 0) return;
    context_.Spend(count * sizeof(Value));
    uint64_t print = count;
    if constexpr (std::is_same_v<Value, StackRef>) {
      for (size_t i = 0; i < count; ++i)
        print = ContentHash(print, GetShared(context_.tables->stacks).get());
    } else {
      for (size_t i = 0; i < count; ++i) GetSized();
      print = ContentHash(std::string_view(from_start.next_, next_));
    }
    list = *std::get<Pool<SharedList<Value>>>(context_.pools->lists).Get(print, [&] {
      std::vector<Value> values(from_start.GetCount());
      for (Value& value : values) from_start.Get(value);
      return values;
    });
  }

  template <typename Value>
  void Get(Deferred<Value>& value) {
    if (detail_ == nullptr) return Get(value.Edit());
    const uint64_t piece = GetNumber();
    if (piece == 0) return;
    context_.Spend(PiecePlace::FromNumber(piece).memory());
    value = {*detail_, piece};
  }

  void Get(Sequence& sequence) {
    FieldReader record = GetRecord();
    if (detail_ != nullptr) return Fields(record, sequence);
    context_.Spend(sizeof(Histories));
    Histories& histories = sequence.EditHistories();
    record(sequence.issued, sequence.issued_is_minimum, sequence.completed, histories.arguments,
           histories.sites);
  }

  void Get(CallList& calls) {
    if (detail_ == nullptr) return Get(calls.Edit());
    uint64_t size = 0;
    std::vector<Call> latest;
    std::vector<CallList::Chunk> earlier;
    GetRecord()(size, latest, earlier);
    if (latest.size() != std::min(size, CallList::kLatest) ||
        earlier.size() != CallList::ChunksFor(size) || size > kMostCalls)
      ThrowMalformed();
    context_.Spend((size - latest.size()) * sizeof(Call));
    calls = {size, std::move(latest), std::move(earlier)};
  }

  template <typename Value>
  void Get(std::optional<Value>& value) {
    if (GetNumber() != 0) Get(value.emplace());
  }

  template <typename Value>
  void Get(Boxed<Value>& value) {
    if (GetNumber() == 0) return;
    context_.Spend(sizeof(Value));
    Get(value.emplace());
  }

  template <typename Value>
  void Get(std::vector<Value>& values) {
    const size_t count = GetCount();
    if (count != 0) context_.Spend(count * sizeof(Value));
    values.resize(count);
    if constexpr (CallRow<Value>) {
      FieldReader record = GetRecord();
      Columns(record, values);
    } else {
      for (Value& value : values) Get(value);
    }
  }

  const char* next_;
  const char* end_;
  Context& context_;
  const std::shared_ptr<PackedDetail>* detail_ = nullptr;  // Null in format 1.
};

}  // namespace ncclspy::snapshot
