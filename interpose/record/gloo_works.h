#pragma once

#include <cstdint>

#include "interpose/base/lock.h"
#include "interpose/record/pending_call.h"

namespace ncclspy::preload {

// Which call's record each of Gloo's works belongs to. A work ends on another thread, or long after
// its call. Empty when zeroed.
class GlooWorks {
 public:
  struct Entry {
    const void* work;
    Communicator* communicator;  // Null for a work that is not on record.
    uint32_t communicator_id;
    uint32_t slot_version;
    segment::Call* slot;
    uint64_t added;
    bool has_ended;
  };

  // Takes the place of an earlier work at that address. False if one that had not ended made way,
  // which is then in `evicted`.
  bool Add(const void* work, const PendingCall* call, Entry* evicted);

  // An empty entry if the work is not known, or has ended before.
  Entry Find(const void* work, bool ends);

 private:
  static constexpr uint32_t kRows = 512;
  static constexpr uint32_t kWays = 16;

  auto& RowOf(const void* work);

  Mutex mutex_;
  uint64_t count_;
  Entry rows_[kRows][kWays];
};

}  // namespace ncclspy::preload
