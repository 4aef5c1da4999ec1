// Recognises a native stack that this thread has unwound before, without unwinding it.
//
// Given its stack pointer and return address, a frame's size is fixed, unless the frame is based on
// the frame pointer (alloca), when that must be equal too. So if the innermost frame is the same,
// and each word that held a return address or such a frame pointer still holds it, then by
// induction the whole stack is the same. Words are compared from the innermost outwards, so none is
// read until the frame that holds it is known to exist.
#pragma once

#include <cstdint>

#include "interpose/stacks/unwinder.h"

namespace ncclspy::preload {

// What the segment knows a native stack by.
struct NativeIdentity {
  uint64_t site;
  uint32_t list;  // 0 if there was no room for it.
  bool truncated;
};

// Empty when zeroed. For one thread.
class NativeCache {
 public:
  // Null on a miss.
  const NativeIdentity* Find(const FrameState& caller);

  // Call it after Find has missed, while the stack is still there. It ignores a stack that it could
  // not recognise safely.
  void Remember(const NativeStack& stack, const NativeIdentity& identity);

 private:
  static constexpr uint32_t kBuckets = 4096;
  static constexpr uint32_t kArenaWords = 96 * 1024;
  static constexpr uint32_t kMostChecks = 4 * kMostNativeFrames;

  struct [[gnu::packed, gnu::may_alias]] Check {
    uintptr_t value;
    uint32_t offset;  // From the caller's stack pointer.
  };

  struct [[gnu::may_alias]] Entry {  // Its checks follow it.
    uint64_t key;
    FrameState caller;  // The frame pointer is 0 where it does not matter.
    NativeIdentity identity;
    uint32_t check_count;
    uint32_t checks_before_frame_pointer;

    Check* checks() { return reinterpret_cast<Check*>(this + 1); }
  };

  class Planner;

  Entry* EntryAt(uint32_t word) { return reinterpret_cast<Entry*>(&arena_[word]); }
  uint32_t& BucketFor(uint64_t key);

  uint64_t missed_key_;
  uint32_t entry_count_;
  uint32_t used_words_;
  uint32_t buckets_[kBuckets];  // Positions in the arena, whose first word stays unused.
  uint64_t arena_[kArenaWords];
};

}  // namespace ncclspy::preload
