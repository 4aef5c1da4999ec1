#pragma once

#include <cstdint>
#include <deque>
#include <span>
#include <string>
#include <string_view>
#include <vector>

// The plain data in a pickle or a JSON text. Everything here throws BadInput.
namespace ncclspy::flight_recorder {

// A small number, or a place in one of a Document's tables. A dump has a hundred values per entry,
// so their size decides whether it fits in the processor's cache.
class Value {
 public:
  // Booleans are numbers.
  enum class Kind : uint8_t { kAbsent, kOther, kSmallNumber, kLargeNumber, kText, kList, kDict };
  static constexpr int kKindBits = 3;
  static constexpr uint32_t kLargestPayload = UINT32_MAX >> kKindBits;

  Value() = default;  // Leaves an array untouched. `Value{}` is absent.
  explicit Value(Kind kind, size_t payload = 0)
      : bits_(static_cast<uint32_t>(payload << kKindBits) | static_cast<uint32_t>(kind)) {}

  Kind kind() const { return static_cast<Kind>(bits_ & ((1 << kKindBits) - 1)); }
  uint32_t payload() const { return bits_ >> kKindBits; }
  bool is_number() const { return kind() == Kind::kSmallNumber || kind() == Kind::kLargeNumber; }
  bool is_container() const { return kind() == Kind::kList || kind() == Kind::kDict; }

  // Whether they are one object. Two objects may still have equal content.
  bool operator==(const Value&) const = default;

 private:
  uint32_t bits_;
};

// More than any dump has.
inline constexpr size_t kMostValues = size_t{64} << 20;
static_assert(kMostValues <= Value::kLargestPayload);

[[noreturn]] void ThrowTooManyValues();

inline void CheckValueCount(size_t count) {
  if (count > kMostValues) ThrowTooManyValues();
}

// Containers refer to each other by number and may share members, as a pickle's do.
class Document {
 public:
  explicit Document(size_t input_size);

  Value NewNumber(int64_t number) {
    if (number >= 0 && number <= Value::kLargestPayload)
      return Value(Value::Kind::kSmallNumber, number);
    return Add(Value::Kind::kLargeNumber, numbers_, number);
  }
  // The text must outlive the document.
  Value NewText(std::string_view text) { return Add(Value::Kind::kText, texts_, text); }
  Value CopyText(std::string_view text);
  Value NewContainer(Value::Kind kind) { return Add(kind, containers_, Extent{}); }

  void Append(Value container, std::span<const Value> items) {
    Extent& extent = containers_[container.payload()];
    if (extent.size != 0) return AppendMore(extent, items);
    // Most are filled at once, and many with one item.
    const size_t start = items_.size();
    CheckValueCount(start + items.size());
    if (items.size() == 1) {
      items_.push_back(items[0]);
    } else {
      items_.insert(items_.end(), items.begin(), items.end());
    }
    extent.start = start;
    extent.size = extent.capacity = items.size();
  }

  int64_t Number(Value value, int64_t otherwise) const {
    if (value.kind() == Value::Kind::kSmallNumber) return value.payload();
    return value.kind() == Value::Kind::kLargeNumber ? numbers_[value.payload()] : otherwise;
  }

  // Empty for a value of another kind.
  std::string_view Text(Value value) const {
    return value.kind() == Value::Kind::kText ? texts_[value.payload()] : "";
  }

  // A list's items, or a dict's keys and values in turn. Empty for a value of another kind.
  std::span<const Value> Items(Value value, Value::Kind kind) {
    if (value.kind() != kind) return {};
    const Extent& extent = containers_[value.payload()];
    Spend(extent.size);
    return {items_.data() + extent.start, extent.size};
  }
  std::span<const Value> List(Value value) { return Items(value, Value::Kind::kList); }

  template <typename Visit>
  void ForEachField(Value dict, const Visit& visit) {
    const std::span<const Value> items = Items(dict, Value::Kind::kDict);
    for (size_t i = 0; i + 1 < items.size(); i += 2) visit(Text(items[i]), items[i + 1]);
  }

  // Counts work against a limit, since shared members can make a small file seem endless.
  void Spend(size_t work) {
    if (work > work_left_) ThrowTooRepetitive();
    work_left_ -= work;
  }

  size_t container_count() const { return containers_.size(); }

  Value root = {};

 private:
  struct Extent {
    uint32_t start = 0;
    uint32_t size = 0;
    uint32_t capacity = 0;
  };

  template <typename Row>
  static Value Add(Value::Kind kind, std::vector<Row>& table, const Row& row) {
    const size_t place = table.size();
    CheckValueCount(place);
    table.push_back(row);
    return Value(kind, place);
  }

  void AppendMore(Extent& extent, std::span<const Value> items);
  [[noreturn]] static void ThrowTooRepetitive();

  std::vector<Extent> containers_;
  std::vector<Value> items_;
  std::vector<int64_t> numbers_;
  std::vector<std::string_view> texts_;
  std::deque<std::string> copied_texts_;
  size_t work_left_;
};

// Reads data only: an opcode that would import or call anything is an error. The document's text
// points into `bytes`.
Document ParsePickle(std::string_view bytes);
Document ParseJson(std::string_view bytes);

}  // namespace ncclspy::flight_recorder
