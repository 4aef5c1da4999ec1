#pragma once

#include <cstdint>

#include "interpose/base/lock.h"
#include "interpose/base/settings.h"
#include "interpose/segment/segment_file.h"
#include "interpose/stacks/stack_table.h"

namespace ncclspy::preload {

// The process's latest Python exceptions.
class ExceptionLog {
 public:
  void Init(const SegmentFile& file, StackTable* stacks);

  bool enabled() const { return detail_ != ExceptionDetail::kNothing; }

  // Whether the call that this thread is about to enter is made in a handler. The call must take a
  // later time than `last_entered`, which this moves past that of the exception.
  [[gnu::cold, gnu::noinline]] bool NoteHandled(uint64_t& last_entered);

  // `exception` may be null.
  void NoteEnding(const void* exception, segment::Exception::Occasion occasion);

 private:
  void Add(const void* exception, segment::Exception::Occasion occasion, uint64_t now);

  ExceptionDetail detail_;
  Table<segment::Exception> records_;
  StackTable* stacks_;
  Mutex mutex_;
  uint64_t count_;
  const void* last_handled_;
  uint64_t period_began_;
  uint32_t reads_;
  PythonStack traceback_;  // Kept here because the calling thread's stack may be small.
};

}  // namespace ncclspy::preload
