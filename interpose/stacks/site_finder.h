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

  [[gnu::cold, gnu::noinline]] NativeIdentity UnwindNative(const FrameState& caller,
                                                           StackTable& table);
  [[gnu::cold, gnu::noinline]] CallSite AddSite(uint64_t key, const NativeIdentity& native,
                                                StackTable& table, uint16_t backward);

  alignas(64) Remembered rows_[kRows][kWays];  // Newest first.
  NativeCache native_cache_;
  // Kept here because the calling thread's stack may be small.
  NativeStack native_;
  PythonStack python_;
};

}  // namespace ncclspy::preload
