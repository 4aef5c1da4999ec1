#include "interpose/stacks/native_cache.h"

#include <cstring>

#include "interpose/base/text.h"

namespace ncclspy::preload {
namespace {

constexpr uintptr_t kLargestSearchedFrame = 64 * 1024;

uint64_t FirstKey(const FrameState& caller) {
  return Mix(caller.return_address, caller.stack_pointer << 16);
}

}  // namespace

// Works out which words of a stack pin it down.
class NativeCache::Planner {
 public:
  Planner(const NativeStack& stack, Entry* entry) : stack_(stack), entry_(*entry) {}

  bool Plan() {
    for (uint32_t i = 0; i + 1 < stack_.size; ++i) {
      if (Top(i) <= Bottom(i) || Top(i) - Bottom(0) > UINT32_MAX) return false;
      if (MayUseFramePointer(i) && !(PinFramePointer(i) && PinRealignedTop(i))) return false;
      if (!PinReturnAddress(i)) return false;
    }
    return true;
  }

 private:
  uintptr_t Bottom(uint32_t i) const { return stack_.frames[i].stack_pointer; }
  uintptr_t Top(uint32_t i) const { return stack_.frames[i + 1].stack_pointer; }
  uintptr_t FramePointer(uint32_t i) const { return stack_.frames[i].frame_pointer; }

  bool MayUseFramePointer(uint32_t i) const {
    return FramePointer(i) >= Bottom(i) && FramePointer(i) + 2 * kStackWord <= Top(i) &&
           FramePointer(i) % kStackWord == 0;
  }

  // Pins every word in the range that holds the value, as any of them may be the live copy.
  bool PinMatches(uint32_t i, uintptr_t begin, uintptr_t end, uintptr_t value) {
    if (begin < Bottom(i)) begin = Bottom(i);
    if (end > begin + kLargestSearchedFrame) return false;
    bool found = false;
    for (uintptr_t address = begin; address < end; address += kStackWord) {
      if (PlainAddress(StackWord(address)) != value) continue;
      if (entry_.check_count == kMostChecks) return false;
      entry_.checks()[entry_.check_count++] = {StackWord(address),
                                               static_cast<uint32_t>(address - Bottom(0))};
      found = true;
    }
    return found;
  }

  // Pins the word in which frame i keeps its caller's frame pointer (word 0) or address (word 1).
  bool PinSaved(uint32_t i, int word, uintptr_t value) {
#if defined(__x86_64__)
    if (word == 1) return PinMatches(i, Top(i) - kStackWord, Top(i), value);
    const uintptr_t search_from = Top(i) - kSaveArea;
#else
    const uintptr_t search_from = Bottom(i);
#endif
    const uintptr_t in_record = FramePointer(i) + word * kStackWord;
    return (MayUseFramePointer(i) && PinMatches(i, in_record, in_record + kStackWord, value)) ||
           PinMatches(i, search_from, Top(i), value);
  }

  bool PinReturnAddress(uint32_t i) { return PinSaved(i, 1, stack_.frames[i + 1].return_address); }

  // It was saved by the nearest callee that changed the register, or is in the register still.
  bool PinFramePointer(uint32_t i) {
    uint32_t holder = i;
    while (holder > 0 && FramePointer(holder - 1) == FramePointer(i)) --holder;
    if (holder > 0) return PinSaved(holder - 1, 0, FramePointer(i));
    entry_.caller.frame_pointer = FramePointer(i);
    entry_.checks_before_frame_pointer = entry_.check_count;
    return true;
  }

  // A frame that realigns the stack copies its return address and saves where its top is.
  bool PinRealignedTop([[maybe_unused]] uint32_t i) {
#if defined(__x86_64__)
    const uintptr_t base = FramePointer(i);
    if (base + 2 * kStackWord != Top(i) &&
        StackWord(base + kStackWord) == stack_.frames[i + 1].return_address) {
      return PinMatches(i, base - kSaveArea, base, Top(i));
    }
#endif
    return true;
  }

  const NativeStack& stack_;
  Entry& entry_;
};

uint32_t& NativeCache::BucketFor(uint64_t key) {
  uint32_t bucket = (key >> 32) % kBuckets;
  while (buckets_[bucket] != 0 && EntryAt(buckets_[bucket])->key != key) {
    bucket = (bucket + 1) % kBuckets;
  }
  return buckets_[bucket];
}

// Stacks that start alike form a tree: where one differs, and how, is the key of the next to try.
const NativeIdentity* NativeCache::Find(const FrameState& caller) {
  uint64_t key = FirstKey(caller);
  while (const uint32_t word = BucketFor(key)) {
    Entry& entry = *EntryAt(word);
    if (entry.caller.stack_pointer != caller.stack_pointer ||
        entry.caller.return_address != caller.return_address) [[unlikely]] {
      key = Mix(key, 0);
      continue;
    }
    const bool same_base =
        entry.caller.frame_pointer == 0 || entry.caller.frame_pointer == caller.frame_pointer;
    const Check* check = entry.checks();
    const Check* const end =
        check + (same_base ? entry.check_count : entry.checks_before_frame_pointer);
    while (check != end && StackWord(caller.stack_pointer + check->offset) == check->value) ++check;
    if (check != end) [[unlikely]] {
      key = Mix(key + check->offset, StackWord(caller.stack_pointer + check->offset));
    } else if (!same_base) [[unlikely]] {
      key = Mix(key, caller.frame_pointer);
    } else {
      return &entry.identity;
    }
  }
  missed_key_ = key;
  return nullptr;
}

void NativeCache::Remember(const NativeStack& stack, const NativeIdentity& identity) {
  const auto words_for = [](uint32_t checks) {
    return static_cast<uint32_t>((sizeof(Entry) + checks * sizeof(Check) + 7) / 8);
  };
  if (entry_count_ == kBuckets / 2 || 1 + used_words_ + words_for(kMostChecks) > kArenaWords) {
    std::memset(buckets_, 0, sizeof(buckets_));
    entry_count_ = used_words_ = 0;
    missed_key_ = FirstKey(stack.frames[0]);
  }
  const uint32_t word = 1 + used_words_;
  Entry* entry = EntryAt(word);
  *entry = {.key = missed_key_,
            .caller = {stack.frames[0].return_address, stack.frames[0].stack_pointer, 0},
            .identity = identity};
  if (!Planner(stack, entry).Plan()) return;
  BucketFor(missed_key_) = word;
  used_words_ += words_for(entry->check_count);
  ++entry_count_;
}

}  // namespace ncclspy::preload
