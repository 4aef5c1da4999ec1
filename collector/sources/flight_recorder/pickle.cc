#include <algorithm>
#include <cstring>
#include <memory>

#include "absl/strings/str_format.h"
#include "collector/sources/flight_recorder/document.h"
#include "collector/sources/normalise.h"

namespace ncclspy::flight_recorder {
namespace {

// The opcodes of protocols 2 to 5 that only build data, as Python's pickletools names them.
enum Opcode : uint8_t {
  kMark = '(',
  kEmptyTuple = ')',
  kStop = '.',
  kBinBytes = 'B',
  kShortBinBytes = 'C',
  kBinFloat = 'G',
  kBinInt = 'J',
  kBinInt1 = 'K',
  kBinInt2 = 'M',
  kNone = 'N',
  kBinString = 'T',
  kShortBinString = 'U',
  kBinUnicode = 'X',
  kEmptyList = ']',
  kAppend = 'a',
  kDict = 'd',
  kAppends = 'e',
  kBinGet = 'h',
  kLongBinGet = 'j',
  kList = 'l',
  kBinPut = 'q',
  kLongBinPut = 'r',
  kSetItem = 's',
  kTuple = 't',
  kSetItems = 'u',
  kEmptyDict = '}',
  kProto = 0x80,
  kTuple1 = 0x85,
  kTuple2 = 0x86,
  kTuple3 = 0x87,
  kNewTrue = 0x88,
  kNewFalse = 0x89,
  kLong1 = 0x8a,
  kShortBinUnicode = 0x8c,
  kMemoize = 0x94,
  kFrame = 0x95,
};

[[noreturn, gnu::noinline]] void ThrowBadPickle(const char* problem) { throw BadInput(problem); }

[[noreturn, gnu::noinline]] void ThrowNotData(uint8_t opcode) {
  throw BadInput(absl::StrFormat(
      "its pickle holds more than plain data (opcode 0x%02x), and nothing in it was run", opcode));
}

// Its arrays never grow, so that the compiler can keep its state in registers. They have room for a
// value per byte of input, and only the part in use takes memory.
class Unpickler {
 public:
  Unpickler(std::string_view bytes, Document& document)
      : next_(bytes.data()),
        end_(bytes.data() + bytes.size()),
        input_size_(bytes.size()),
        capacity_(std::min(bytes.size(), kMostValues) + 1),
        document_(document) {}

  Value Run() {
    for (;;) {
      const auto opcode = Take<uint8_t>();
      // Every key and frame is one of these, which makes them most of a dump.
      if (opcode == kBinGet) [[likely]] {
        Recall(Take<uint8_t>());
      } else if (opcode == kLongBinGet) {
        Recall(Take<uint32_t>());
      } else if (opcode == kStop) {
        return Top();
      } else {
        Step(opcode);
      }
    }
  }

 private:
  static constexpr size_t kDeepest = 1000;

  [[noreturn]] static void ThrowCorrupt() { ThrowBadPickle("its pickle is corrupt"); }

  std::string_view TakeBytes(size_t size) {
    if (size > static_cast<size_t>(end_ - next_)) ThrowBadPickle("it is cut short");
    next_ += size;
    return {next_ - size, size};
  }

  template <typename Number>
  Number Take() {
    Number number;
    const std::string_view bytes = TakeBytes(sizeof number);
    std::memcpy(&number, bytes.data(), bytes.size());
    return number;
  }

  Value TakeLong() {
    const size_t size = Take<uint8_t>();
    if (size == sizeof(int64_t)) return document_.NewNumber(Take<int64_t>());  // As times are.
    const std::string_view bytes = TakeBytes(size);
    if (size > sizeof(int64_t)) return Value(Value::Kind::kOther);
    int64_t number = size != 0 && (bytes.back() & 0x80) ? -1 : 0;
    std::memcpy(&number, bytes.data(), size);
    return document_.NewNumber(number);
  }

  void Push(Value value) {
    CheckValueCount(height_);
    stack_[height_++] = value;
  }

  Value Top() const {
    if (height_ == 0) ThrowCorrupt();
    return stack_[height_ - 1];
  }

  size_t TakeMark() {
    if (depth_ == 0 || marks_[depth_ - 1] > height_) ThrowCorrupt();
    return height_ - marks_[--depth_];
  }

  void PopInto(Value container, size_t count) {
    height_ -= count;
    document_.Append(container, {&stack_[height_], count});
  }

  void Gather(Value::Kind kind, size_t count) {
    if (count > height_) ThrowCorrupt();
    const Value container = document_.NewContainer(kind);
    PopInto(container, count);
    Push(container);
  }

  void Extend(Value::Kind kind, size_t count) {
    if (count >= height_) ThrowCorrupt();
    const Value container = stack_[height_ - count - 1];
    if (container.kind() != kind) ThrowCorrupt();
    PopInto(container, count);
  }

  void Remember(size_t slot) {
    if (slot >= remembered_) {
      if (slot > input_size_) ThrowCorrupt();
      CheckValueCount(slot);
      while (remembered_ < slot) memo_[remembered_++] = Value(Value::Kind::kOther);
      ++remembered_;
    }
    memo_[slot] = Top();
  }

  void Recall(size_t slot) {
    if (slot >= remembered_) ThrowCorrupt();
    Push(memo_[slot]);
  }

  void Step(uint8_t opcode) {
    switch (opcode) {
      case kProto:
        Take<uint8_t>();
        return;
      case kFrame:
        Take<uint64_t>();
        return;
      case kMark:
        if (depth_ == kDeepest) ThrowBadPickle("it nests deeper than the limit of 1,000");
        marks_[depth_++] = height_;
        return;

      case kNone:
        return Push(Value(Value::Kind::kOther));
      case kBinFloat:
        Take<double>();
        return Push(Value(Value::Kind::kOther));
      case kNewTrue:
      case kNewFalse:
        return Push(document_.NewNumber(opcode == kNewTrue));
      case kBinInt:
        return Push(document_.NewNumber(Take<int32_t>()));
      case kBinInt1:
        return Push(document_.NewNumber(Take<uint8_t>()));
      case kBinInt2:
        return Push(document_.NewNumber(Take<uint16_t>()));
      case kLong1:
        return Push(TakeLong());
      case kBinBytes:
      case kBinString:
      case kBinUnicode:
        return Push(document_.NewText(TakeBytes(Take<uint32_t>())));
      case kShortBinBytes:
      case kShortBinString:
      case kShortBinUnicode:
        return Push(document_.NewText(TakeBytes(Take<uint8_t>())));

      case kEmptyList:
      case kEmptyTuple:
        return Push(document_.NewContainer(Value::Kind::kList));
      case kEmptyDict:
        return Push(document_.NewContainer(Value::Kind::kDict));
      case kTuple1:
      case kTuple2:
      case kTuple3:
        return Gather(Value::Kind::kList, opcode - kTuple1 + 1);
      case kTuple:
      case kList:
        return Gather(Value::Kind::kList, TakeMark());
      case kDict:
        return Gather(Value::Kind::kDict, TakeMark());
      case kAppend:
        return Extend(Value::Kind::kList, 1);
      case kAppends:
        return Extend(Value::Kind::kList, TakeMark());
      case kSetItem:
        return Extend(Value::Kind::kDict, 2);
      case kSetItems:
        return Extend(Value::Kind::kDict, TakeMark());

      case kBinPut:
        return Remember(Take<uint8_t>());
      case kLongBinPut:
        return Remember(Take<uint32_t>());
      case kMemoize:
        return Remember(remembered_);
      default:
        ThrowNotData(opcode);
    }
  }

  const char* next_;
  const char* end_;
  size_t input_size_;
  size_t capacity_;
  Document& document_;
  // One block, as glibc keeps up to twice the largest for reuse, which then covers a whole dump.
  std::unique_ptr<Value[]> values_ = std::make_unique_for_overwrite<Value[]>(2 * capacity_);
  Value* stack_ = values_.get();
  Value* memo_ = stack_ + capacity_;
  std::unique_ptr<size_t[]> marks_ = std::make_unique_for_overwrite<size_t[]>(kDeepest);
  size_t height_ = 0;      // Of `stack_`.
  size_t remembered_ = 0;  // In `memo_`.
  size_t depth_ = 0;       // Of `marks_`.
};

}  // namespace

[[gnu::flatten]] Document ParsePickle(std::string_view bytes) {
  Document document(bytes.size());
  document.root = Unpickler(bytes, document).Run();
  return document;
}

}  // namespace ncclspy::flight_recorder
