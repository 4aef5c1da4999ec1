#include "collector/model/call_list.h"

#include <algorithm>
#include <bit>
#include <functional>

namespace ncclspy {
namespace {

uint64_t BitOfMembership(int membership) { return uint64_t{1} << (membership % 64); }

bool HoldsCall(std::span<const Call> calls, const Call& call) {
  return !std::less<>()(&call, calls.data()) && std::less<>()(&call, calls.data() + calls.size());
}

}  // namespace

CallList::CallList(size_t size, std::vector<Call> latest, std::vector<Chunk> earlier)
    : latest_(std::move(latest)),
      earlier_(std::move(earlier)),
      earlier_size_(size - latest_.size()) {}

size_t CallList::ChunksFor(size_t size) {
  return size == 0 ? 0 : std::bit_width((size - 1) / kLatest);
}

size_t CallList::StartOfChunk(size_t number) const {
  return size() - std::min(size(), kLatest << (number + 1));
}

CallList::Chunk CallList::CutChunk(size_t number) const {
  if (!earlier_.empty()) return earlier_[number];
  Chunk chunk{std::vector(&latest_[StartOfChunk(number)], &latest_[EndOfChunk(number)])};
  for (const Call& call : *chunk.calls) {
    chunk.memberships |= BitOfMembership(call.membership);
    chunk.has_call_under_way |= IsUnderWay(call);
  }
  for (size_t i = StartOfChunk(number); i < EndOfChunk(number); ++i)
    chunk.longest_pause =
        std::max(chunk.longest_pause, latest_[i + 1].entered - latest_[i].entered);
  return chunk;
}

bool CallList::MayHavePaused(size_t position, Nanos pause) const {
  if (position > earlier_size_) return true;
  for (size_t number = 0; number < earlier_.size(); ++number) {
    if (StartOfChunk(number) < position && earlier_[number].longest_pause > pause) return true;
  }
  return false;
}

const Call& CallList::EarlierAt(size_t position) const {
  static constexpr Call kLost{};
  const size_t number = ChunksFor(size() - position) - 1;
  const std::vector<Call>& calls = *earlier_[number].calls;
  const size_t start = StartOfChunk(number);
  return calls.size() == EndOfChunk(number) - start ? calls[position - start] : kLost;
}

CallList::Iterator CallList::IteratorTo(const Call& call) const {
  if (HoldsCall(latest_, call)) return {*this, earlier_size_ + (&call - latest_.data())};
  for (size_t number = 0; number < earlier_.size(); ++number) {
    const auto& calls = earlier_[number].calls;
    if (!calls.is_packed() && HoldsCall(*calls, call))
      return {*this, StartOfChunk(number) + (&call - calls->data())};
  }
  return begin();  // It stands for a lost one.
}

std::ranges::subrange<CallList::Iterator> CallList::Before(const Call& call) const {
  return {begin(), IteratorTo(call)};
}

CallList::Scan CallList::Forwards() const { return {*this, false, -1, false}; }
CallList::Scan CallList::Backwards() const { return {*this, true, -1, false}; }
CallList::Scan CallList::ForwardsOn(int membership) const {
  return {*this, false, membership, false};
}
CallList::Scan CallList::BackwardsOn(int membership) const {
  return {*this, true, membership, false};
}
CallList::Scan CallList::UnderWay() const { return {*this, false, -1, true}; }

std::vector<Call>& CallList::Edit() {
  if (!earlier_.empty()) {
    std::vector<Call> all;
    all.reserve(size());
    for (const Call& call : Forwards()) all.push_back(call);
    *this = std::move(all);
  }
  return latest_;
}

bool CallList::operator==(const CallList& other) const {
  return std::ranges::equal(Forwards(), other.Forwards());
}

CallList::Scan::Scan(const CallList& list, bool is_backwards, int membership, bool only_under_way)
    : list_(&list),
      step_(is_backwards ? -1 : 1),
      membership_(membership),
      only_under_way_(only_under_way) {
  ++*this;
}

void CallList::Scan::TakeNextChunk() {
  const size_t chunks = list_->earlier_.size();
  calls_ = {};
  while (calls_.empty() && taken_ <= chunks) {
    const size_t age = step_ < 0 ? taken_++ : chunks - taken_++;
    if (age == 0) {
      calls_ = list_->latest_;
      start_ = list_->earlier_size_;
      continue;
    }
    const Chunk& chunk = list_->earlier_[age - 1];
    if ((membership_ >= 0 && (chunk.memberships & BitOfMembership(membership_)) == 0) ||
        (only_under_way_ && !chunk.has_call_under_way))
      continue;
    unpacked_ = chunk.calls.Peek();
    start_ = list_->StartOfChunk(age - 1);
    if (unpacked_->size() == list_->EndOfChunk(age - 1) - start_) calls_ = *unpacked_;
  }
  offset_ = step_ < 0 ? calls_.size() - 1 : 0;
}

}  // namespace ncclspy
