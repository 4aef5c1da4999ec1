#pragma once

#include <cstdint>

#include "interpose/base/lock.h"
#include "interpose/record/profiler_abi.h"
#include "interpose/segment/segment_file.h"
#include "interpose/timing/timekeeper.h"

namespace ncclspy::preload {

// The segment's Transports and Links. A link is found without a lock, and is added under one.
class LinkTable {
 public:
  static constexpr uint32_t kNone = Pool::kNone;

  struct End {
    int rank;
    int peer;
    uint8_t channel;
    segment::LinkRole role;
    segment::Pattern pattern;
  };

  [[nodiscard]] bool Init(const SegmentFile& file);

  // Returns its position, or kNone if the table is full of live ones.
  uint32_t AddTransport(const ProfiledCommunicator& communicator, uint32_t unhooked_communicator);
  // NCCL has freed it, so its records may make way for others.
  void ReleaseTransport(uint32_t transport);
  // Stops the counts of whichever Transport may be this communicator's.
  void EndTransportOf(const segment::Communicator& communicator);

  // The link's position, or kNone if there is no room for it.
  uint32_t Find(uint32_t transport, const End& end);

  segment::Link& operator[](uint32_t link) { return links_[link]; }

  void CountState(uint32_t link, int state) {
    segment::Link& counted = links_[link];
    if (Load(counted.ended) != 0) return;
    uint64_t* counts = counted.counts;
    switch (state) {
      case kSendWaitsForGpu:
      case kReceiveWaitsForData:
        return Store(counts[0], counts[0] + 1);
      case kSendWaitsForPeer:  // It repeats while the network refuses the step.
        return Store(counts[1], counts[2] + 1);
      case kReceiveWaitsForFlush:
        return Store(counts[1], counts[1] + 1);
      case kSendWaitsForNetwork:
      case kReceiveWaitsForGpu:
        return Store(counts[2], counts[2] + 1);
      case kProxyOpActive:
        return Store(counted.operation, counts[0]);
      default:
        return;
    }
  }

  void CountStop(uint32_t link) {
    segment::Link& counted = links_[link];
    if (Load(counted.ended) != 0) return;
    Store(counted.counts[3], counted.counts[3] + 1);
    if (counted.role == segment::LinkRole::kKernel) AtomicAdd(OwnerOf(link).running_kernels, -1);
  }

  // Returns the new count. A communicator's operations may be launched from several threads.
  uint64_t CountStart(uint32_t link, uint64_t operation) {
    if (Load(links_[link].ended) != 0) return 0;
    Store(links_[link].operation, operation);
    return AtomicAdd(links_[link].counts[0], 1);
  }

  // For an operation that CountStart has numbered on the kLaunch link `launches`.
  void NoteLaunchTime(uint32_t launches, uint64_t operation, uint64_t time) {
    Store(LaunchTime(launches, operation), time);
  }
  void NoteKernelStart(uint32_t kernel, uint32_t launches, uint64_t operation);
  GpuPosition Position() const;

 private:
  static constexpr uint32_t kBuckets = 16384;
  static constexpr uint32_t kLaunchTimes = 16384;

  struct Owner {
    Chain slot;
    Chain links;
    bool is_released;
    int32_t running_kernels;  // Atomic. Each channel's counts.
  };
  struct Entry {
    uint64_t key;   // Atomic. 0 while unused.
    uint32_t next;  // Atomic. A position plus 1, or 0.
  };

  Owner& OwnerOf(uint32_t link);
  uint64_t& LaunchTime(uint32_t launches, uint64_t operation) {
    return launch_times_[((segment::Mix(0, launches) >> 32) + operation) % kLaunchTimes];
  }
  uint32_t& BucketOf(uint64_t key);
  uint32_t Search(uint64_t key);
  [[gnu::cold, gnu::noinline]] uint32_t Add(uint32_t transport, const End& end, uint64_t key);
  void EndLocked(uint32_t transport);
  bool RecycleOldestReleased();

  SlotPool<segment::Link> links_;
  SlotPool<segment::Transport> transports_;
  Owner* owners_;      // One for each slot of `transports_`.
  Entry* entries_;     // One for each slot of `links_`.
  uint32_t* buckets_;  // Atomic, as Entry::next.

  uint64_t* launch_times_;  // Atomic.
  uint64_t reached_;        // Atomic. When the latest kernel to start was launched.

  uint32_t last_id_;  // Atomic.
  const SegmentFile* file_;
  Mutex mutex_;
};

}  // namespace ncclspy::preload
