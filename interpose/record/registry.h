#pragma once

#include <cstdint>

#include "interpose/base/text.h"
#include "interpose/record/communicator.h"

namespace ncclspy::preload {

// The process's communicators, and which handle is which. Its lock comes before a communicator's.
class Registry {
 public:
  [[nodiscard]] bool Init(const SegmentFile& file, CommunicatorPools* pools);

  // For a handle that the job has passed to NCCL. Null if it is not listed.
  Communicator* Find(CommHandle handle) {
    Communicator& guess = communicators_[Load(HintFor(handle))];
    return Load(guess.handle) == handle && handle != nullptr ? &guess : Search(handle);
  }

  // Lists a communicator whose creation is being entered, and whose handle NCCL will store in
  // `*out`. It sets the id. Null when the table is full of live ones.
  Communicator* Add(segment::Communicator record, const Library& library, CommHandle* out);

  // Does nothing if the communicator no longer has this id. A null handle means that it is gone.
  void Bind(Communicator& communicator, uint32_t id, CommHandle handle);

  // Counts one more creation with this key, and returns how many there have been.
  uint64_t CountOccurrence(uint64_t key);
  void UncountOccurrence(uint64_t key);

  // A non-blocking parent has finished its work, so its children exist.
  void MarkChildrenReady(uint32_t parent_id, uint64_t now);

  // Whether a hook has seen the creation of an NCCL communicator begin, and not yet end, that may
  // turn out to have this size and rank.
  bool IsCreating(int size, int rank);

  // A call that may have been on any of them went unrecorded.
  void MarkAllUnreliable();

 private:
  static constexpr uint32_t kHints = 8192;
  static constexpr uint32_t kOccurrences = 1024;

  struct Occurrence {
    uint64_t key;
    uint64_t count;
    uint64_t last_use;
  };

  uint16_t& HintFor(CommHandle handle) {
    return hints_[(Mix(0, reinterpret_cast<uintptr_t>(handle)) >> 32) % kHints];
  }
  [[gnu::noinline]] Communicator* Search(CommHandle handle);
  [[gnu::cold, gnu::noinline]] Communicator* ClaimAwaited(CommHandle handle);
  void BindLocked(Communicator& communicator, CommHandle handle);
  Communicator* Unused();
  bool RecycleOldestEnded();

  Communicator* communicators_;
  uint32_t used_;           // Atomic. Those beyond were never used.
  uint32_t awaited_count_;  // Atomic.
  Table<segment::Communicator> records_;
  CommunicatorPools* pools_;
  alignas(64) Mutex mutex_;
  uint32_t last_id_;
  uint64_t occurrence_clock_;
  Occurrence occurrences_[kOccurrences];
  uint16_t hints_[kHints];  // Atomic.
};

}  // namespace ncclspy::preload
