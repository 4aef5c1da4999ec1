#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <utility>
#include <vector>

namespace ncclspy {

struct Call;
struct Histories;
struct Timing;
struct Training;

// The bulky parts of one process, which a snapshot keeps packed. A piece that cannot be read is
// left at its default, as if it had not been recorded.
class PackedDetail {
 public:
  PackedDetail() = default;
  PackedDetail(const PackedDetail&) = delete;
  PackedDetail& operator=(const PackedDetail&) = delete;
  virtual ~PackedDetail() = default;

  virtual void Unpack(uint64_t piece, std::vector<Call>& calls) const = 0;
  virtual void Unpack(uint64_t piece, Histories& histories) const = 0;
  virtual void Unpack(uint64_t piece, Timing& timing) const = 0;
  virtual void Unpack(uint64_t piece, Training& training) const = 0;

  // A clause as in Process::losses, once a piece could not be read. Otherwise empty.
  virtual std::string loss() const = 0;
};

// A value that may stay packed until it is first read. Copies share it until one is edited. Reading
// may change the object, so one thread at a time may use it.
template <typename Value>
class Deferred {
 public:
  Deferred() = default;
  Deferred(Value value) : held_(std::make_shared<Value>(std::move(value))) {}
  Deferred(std::shared_ptr<PackedDetail> detail, uint64_t piece)
      : held_(std::move(detail)), piece_(piece) {}

  // Keeps what it unpacks, so the reference lasts. A loop over all ranks should Peek instead.
  const Value& operator*() const {
    if (is_packed()) [[unlikely]] {
      held_ = Unpack();
      piece_ = 0;
    }
    return held_ != nullptr ? *static_cast<const Value*>(held_.get()) : *Default();
  }
  const Value* operator->() const { return &**this; }

  // What this unpacks lasts only as long as the pointer.
  std::shared_ptr<const Value> Peek() const {
    if (is_packed()) return Unpack();
    return held_ != nullptr ? std::static_pointer_cast<const Value>(held_) : Default();
  }

  Value& Edit() {
    if (is_packed() || held_.use_count() != 1) *this = Deferred(*Peek());
    return *static_cast<Value*>(held_.get());
  }

  bool is_packed() const { return piece_ != 0; }
  bool is_unset() const { return held_ == nullptr; }

  bool operator==(const Deferred& other) const { return *Peek() == *other.Peek(); }

 private:
  static const std::shared_ptr<const Value>& Default() {
    static const auto kDefault = std::make_shared<const Value>();
    return kDefault;
  }

  std::shared_ptr<Value> Unpack() const {
    auto value = std::make_shared<Value>();
    static_cast<const PackedDetail*>(held_.get())->Unpack(piece_, *value);
    return value;
  }

  // The PackedDetail while there is a piece, and then the Value. An all-to-all has millions of
  // these.
  mutable std::shared_ptr<void> held_;
  mutable uint64_t piece_ = 0;
};

}  // namespace ncclspy
