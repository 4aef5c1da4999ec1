#pragma once

#include <algorithm>
#include <compare>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <iterator>
#include <memory>
#include <ranges>
#include <span>
#include <vector>

#include "collector/model/call.h"
#include "collector/model/deferred.h"

namespace ncclspy {

constexpr bool IsUnderWay(const Call& call) {
  return call.outcome == Outcome::kInCall || IsPending(call.progress);
}

class CallList;

class CallIterator {
 public:
  using iterator_category = std::random_access_iterator_tag;
  using value_type = Call;
  using difference_type = ptrdiff_t;
  using pointer = const Call*;
  using reference = const Call&;

  CallIterator() = default;
  CallIterator(const CallList& list, size_t position)
      : list_(&list), position_(static_cast<ptrdiff_t>(position)) {}

  const Call& operator*() const;
  const Call* operator->() const { return &**this; }
  const Call& operator[](ptrdiff_t steps) const { return *(*this + steps); }

  CallIterator& operator+=(ptrdiff_t steps) {
    position_ += steps;
    return *this;
  }
  CallIterator& operator-=(ptrdiff_t steps) { return *this += -steps; }
  CallIterator& operator++() { return *this += 1; }
  CallIterator& operator--() { return *this -= 1; }
  CallIterator operator++(int) { return ++*this - 1; }
  CallIterator operator--(int) { return --*this + 1; }
  friend CallIterator operator+(CallIterator at, ptrdiff_t steps) { return at += steps; }
  friend CallIterator operator+(ptrdiff_t steps, CallIterator at) { return at += steps; }
  friend CallIterator operator-(CallIterator at, ptrdiff_t steps) { return at -= steps; }
  ptrdiff_t operator-(const CallIterator& other) const { return position_ - other.position_; }
  bool operator==(const CallIterator& other) const { return position_ == other.position_; }
  auto operator<=>(const CallIterator& other) const { return position_ <=> other.position_; }

 private:
  const CallList* list_ = nullptr;
  ptrdiff_t position_ = 0;
};

// A process's calls, in order of entry. Those from a snapshot come in chunks, of which only the
// latest is unpacked at first. Each chunk is as long as all later ones together:
//
//   oldest  | the rest |      512      |  256  |128|128|  latest
//
// Iterators and [] keep what they unpack, so pointers last. A loop over all ranks should use a
// Scan.
class CallList {
 public:
  static constexpr size_t kLatest = 128;

  struct Chunk {
    Deferred<std::vector<Call>> calls;
    uint64_t memberships = 0;  // A bit for each, modulo 64.
    bool has_call_under_way = false;
    Nanos longest_pause = 0;  // From the entry of one of its calls to that of the next.
  };
  using Iterator = CallIterator;
  class Scan;

  CallList() = default;
  CallList(std::vector<Call> calls) : latest_(std::move(calls)) {}
  CallList(std::initializer_list<Call> calls) : latest_(calls) {}
  // `earlier` has the latest first, and as many chunks as ChunksFor(size).
  CallList(size_t size, std::vector<Call> latest, std::vector<Chunk> earlier);

  // How many chunks come before the latest calls in a list of this size.
  static size_t ChunksFor(size_t size);
  // Cuts one of those out.
  Chunk CutChunk(size_t number) const;

  size_t size() const { return earlier_size_ + latest_.size(); }
  bool empty() const { return latest_.empty(); }
  const Call& back() const { return latest_.back(); }
  const Call& operator[](size_t position) const {
    return position >= earlier_size_ ? latest_[position - earlier_size_] : EarlierAt(position);
  }
  // The last kLatest, which cost nothing to read.
  std::span<const Call> latest() const {
    return std::span(latest_).last(std::min(latest_.size(), kLatest));
  }

  Iterator begin() const;
  Iterator end() const;
  std::reverse_iterator<Iterator> rbegin() const;
  std::reverse_iterator<Iterator> rend() const;
  // `call` is one of the list's own, from an iterator or [].
  Iterator IteratorTo(const Call& call) const;
  std::ranges::subrange<Iterator> Before(const Call& call) const;

  // Scans pass over chunks that have none of the calls that they are asked for.
  Scan Forwards() const;
  Scan Backwards() const;
  Scan ForwardsOn(int membership) const;
  Scan BackwardsOn(int membership) const;
  Scan UnderWay() const;  // Forwards.

  // Whether the next call may have been entered more than `pause` after one of those before this
  // position. Where it says no, a search for such a pause need not unpack them.
  bool MayHavePaused(size_t position, Nanos pause) const;

  // Unpacks them all.
  std::vector<Call>& Edit();
  // Those that came without being packed.
  std::span<Call> EditUnpacked() { return latest_; }

  bool operator==(const CallList& other) const;

 private:
  size_t StartOfChunk(size_t number) const;
  size_t EndOfChunk(size_t number) const { return size() - (kLatest << number); }
  const Call& EarlierAt(size_t position) const;

  std::vector<Call> latest_;  // All, unless there are chunks.
  std::vector<Chunk> earlier_;
  size_t earlier_size_ = 0;
};

// One pass over a list that keeps nothing unpacked: a call lasts only until the next is taken. It
// is its own iterator.
class CallList::Scan {
 public:
  using value_type = Call;
  using difference_type = ptrdiff_t;

  Scan() = default;  // At its end.
  Scan(const CallList& list, bool is_backwards, int membership, bool only_under_way);

  Scan begin() const { return *this; }
  static std::default_sentinel_t end() { return {}; }

  const Call& operator*() const { return calls_[offset_]; }
  const Call* operator->() const { return &**this; }
  size_t position() const { return start_ + offset_; }  // In the list.

  Scan& operator++() {
    do {
      offset_ += step_;
      if (offset_ >= calls_.size()) [[unlikely]]
        TakeNextChunk();
    } while (!calls_.empty() && !IsWanted(**this));
    return *this;
  }
  void operator++(int) { ++*this; }
  bool operator==(std::default_sentinel_t /*end*/) const { return calls_.empty(); }

 private:
  bool IsWanted(const Call& call) const {
    return (membership_ < 0 || call.membership == membership_) &&
           (!only_under_way_ || IsUnderWay(call));
  }
  void TakeNextChunk();

  const CallList* list_ = nullptr;
  ptrdiff_t step_ = 1;
  int membership_ = -1;  // Negative for any.
  bool only_under_way_ = false;
  size_t taken_ = 0;  // Chunks, the latest calls among them.
  std::shared_ptr<const std::vector<Call>> unpacked_;
  std::span<const Call> calls_;  // Empty at the end.
  size_t start_ = 0;
  size_t offset_ = 0;
};

inline const Call& CallIterator::operator*() const { return (*list_)[position_]; }
inline CallList::Iterator CallList::begin() const { return {*this, 0}; }
inline CallList::Iterator CallList::end() const { return {*this, size()}; }
inline std::reverse_iterator<CallList::Iterator> CallList::rbegin() const {
  return std::reverse_iterator(end());
}
inline std::reverse_iterator<CallList::Iterator> CallList::rend() const {
  return std::reverse_iterator(begin());
}

}  // namespace ncclspy
