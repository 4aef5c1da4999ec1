#pragma once

#include <cstdint>

#include "interpose/base/lock.h"
#include "interpose/record/call_ring.h"
#include "interpose/record/cuda_driver.h"
#include "interpose/record/nccl_abi.h"
#include "interpose/record/sequence_writer.h"
#include "interpose/record/site_counts.h"
#include "interpose/segment/segment_file.h"

namespace ncclspy::preload {

// The sections whose records belong to a communicator.
struct CommunicatorPools {
  [[nodiscard]] bool Init(const SegmentFile& segment_file);

  // Whether ended communicators should make room before another is created.
  bool RunningLow() const;

  CallBlocks calls;
  HistoryPools history;
  SiteCountPool site_counts;
  SlotPool<segment::Sequence> sequences;
  SlotPool<segment::GpuProgress> gpu_progress;
  SequenceWriter* writers;  // One for each slot of `sequences`.
  uint32_t last_sequence_id;
  uint32_t stack_capacity;
  const SegmentFile* file;
};

// The writer's side of one communicator. These are reused and never freed, so a pointer to one
// stays safe, and `id` tells whether it still means the same. `lock` guards all but the atomic
// fields.
struct alignas(64) Communicator {
  // Null if there is no room for it or the peer is no member.
  SequenceWriter* SequenceFor(const segment::Call& call, CommunicatorPools& pools) {
    if (collectives != nullptr && segment::IsCollective(call.op)) [[likely]] {
      return collectives;
    }
    return FindSequence(call, pools);
  }

  void CountSite(const segment::Call& call, CommunicatorPools& pools) {
    if (site_counts != nullptr && site_counts[call.stack] != nullptr) [[likely]] {
      segment::SiteCount& count = *site_counts[call.stack];
      Store(count.calls, count.calls + 1);
    } else {
      AddSiteCount(call, pools);
    }
  }

  // Fetches what a collective will need while its stack is being found. It takes no lock.
  void Prefetch() const {
    __builtin_prefetch(&ring, 1);
    if (const SequenceWriter* writer = Load(collectives)) [[likely]] {
      __builtin_prefetch(writer, 1);
      __builtin_prefetch(reinterpret_cast<const char*>(writer) + 64, 1);
    }
  }

  void SetFlag(segment::CommFlags flag) { Store(record->flags, record->flags | flag); }

  // Gives back all that it holds.
  void Release(CommunicatorPools& pools);

  SpinLock lock;
  bool described;  // Atomic. Its size, rank and GPU have been asked for.
  uint16_t last_stream_id;
  uint32_t id;               // Atomic. 0 while unused.
  CommHandle handle;         // Atomic. Null until it is known, and once NCCL has freed it.
  const CudaDriver* driver;  // Atomic.
  StreamHandle last_stream;
  uint64_t last_entered;
  SequenceWriter* collectives;
  segment::SiteCount** site_counts;  // By stack id.
  segment::Communicator* record;
  CallRing ring;
  CallRing peer_ring;
  SequenceWriter** peers;  // A send and a receive for each.
  uint32_t peer_capacity;

  Chain sequences;
  SiteCountPool::Share counted_sites;
  Chain progress_slots;
  bool progress_frozen;
  const Library* library;  // Atomic.
  uint16_t creator;        // Atomic. The ThreadState::id of the thread that made it.
  uint64_t grows;
  uint64_t grow_id_hash;  // Of the id that ncclCommGetUniqueId last gave for it.
  uint32_t children_in_creation;
  uint32_t successful_polls;  // Atomic.
  uint64_t last_poll;         // Whether or not it showed unfinished work.

  // Guarded by the registry. Where NCCL will put a handle that is not known yet, and what was
  // there.
  CommHandle* awaited_at;
  CommHandle glimpsed;

 private:
  [[gnu::noinline]] SequenceWriter* FindSequence(const segment::Call& call,
                                                 CommunicatorPools& pools);
  [[gnu::cold, gnu::noinline]] SequenceWriter* AddSequence(segment::Direction direction, int peer,
                                                           CommunicatorPools& pools);
  [[gnu::cold, gnu::noinline]] void AddSiteCount(const segment::Call& call,
                                                 CommunicatorPools& pools);
};

}  // namespace ncclspy::preload
