#pragma once

#include <cstdint>

#include "interpose/stacks/native_cache.h"
#include "interpose/stacks/python.h"
#include "interpose/stacks/stack_table.h"

namespace ncclspy::preload {

// Finds the stack of each call that one thread makes. Ready when zeroed.
class SiteFinder {
 public:
  // `backward` is as in segment::Stack.
  CallSite Find(const FrameState& caller, StackTable& table, uint16_t backward);

 private:
  static constexpr uint32_t kRows = 4096;
  static constexpr uint32_t kWays = 4;

  struct Remembered {
    uint64_t key;
    CallSite site;
  };

  using Row = Remembered[kWays];  // Newest first.

  Row& RowOf(uint64_t key) { return rows_[(key >> 32) % kRows]; }
  const CallSite* Recall(uint64_t key);
  [[gnu::hot, gnu::flatten, gnu::noinline]] CallSite FindByNativeStack(const FrameState& caller,
                                                                       StackTable& table,
                                                                       uint16_t backward,
                                                                       uint64_t python_key);
  [[gnu::cold, gnu::noinline]] NativeIdentity UnwindNative(const FrameState& caller,
                                                           StackTable& table);
  [[gnu::cold, gnu::noinline]] CallSite AddSite(uint64_t python_key, uint64_t native_key,
                                                const NativeIdentity& native, StackTable& table,
                                                uint16_t backward);

  alignas(64) Row rows_[kRows];
  FrameTrails trails_;
  NativeCache native_cache_;
  // Kept here because the calling thread's stack may be small.
  NativeStack native_;
  PythonStack python_;
};

}  // namespace ncclspy::preload
