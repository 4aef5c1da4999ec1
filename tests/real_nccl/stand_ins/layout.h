// What NCCL 2.28.9 hands to a kernel. The layouts are private and change between versions. Check
// them with `ptype /o` in gdb on the library, whose name for each type is given.
#pragma once

#include <cstddef>
#include <cstdint>

namespace ncclspy::rig {

inline constexpr int kPlayedVersion = 22809;
inline constexpr uint64_t kSlots = 8;
inline constexpr uint64_t kWorkRecords = 64;

// ncclConnFifo
struct Slot {
  int32_t uses_offset;  // Whether the proxy chose the data's place in a shared buffer.
  int32_t offset;
  int64_t bytes;  // Of a send. The proxy makes it -1 once the data has gone.
  std::byte unused[8];
};

// ncclConnInfo. Counters are in slots.
struct Connection {
  std::byte other_protocols[16];
  std::byte* buffer;
  std::byte handles[24];
  uint64_t* filled;
  uint64_t* emptied;
  std::byte flags[8];
  int32_t slot_bytes;
  std::byte direct_access[20];
  Slot* slots;
  uint64_t position;  // The kernel's own.
  std::byte unused[40];
};
static_assert(sizeof(Connection) == 152 && offsetof(Connection, position) == 104);

// ncclDevChannelPeer
struct Peer {
  Connection collective_send;
  Connection transfer_send;
  Connection collective_receive;
  Connection transfer_receive;
};

// ncclDevChannel
struct Channel {
  Peer** peers;
  int32_t previous_rank;
  int32_t next_rank;
  std::byte rank_order[8];
  int32_t ring_position;
  std::byte other_algorithms[324];
  uint64_t finished_works;
  std::byte padding[8];
};
static_assert(sizeof(Channel) == 368 && offsetof(Channel, finished_works) == 352);

// ncclDevProfiler. The proxy turns these into KernelCh events.
struct WorkRecords {
  struct {
    uint64_t work;
    uint64_t nanoseconds;
  } records[kWorkRecords];
};

// ncclKernelComm
struct Communicator {
  int32_t rank;
  int32_t size;
  std::byte nodes_and_other_protocols[16];
  int32_t buffer_bytes;
  std::byte unused[20];
  uint32_t* aborted;
  Channel* channels;
  std::byte local_ranks[8];
  WorkRecords* started;
  WorkRecords* completed;
};
static_assert(sizeof(Communicator) == 88 && offsetof(Communicator, aborted) == 48);

// ncclDevKernelArgs. Batches follow, beginning with each channel's first.
struct Launch {
  Communicator* communicator;
  uint64_t channel_bits;
  uint8_t works_are_in_queue;  // Otherwise they are in the arguments too.
  uint32_t queue_mask;
  const std::byte* queue;
};
static_assert(sizeof(Launch) == 32);

// ncclDevWorkBatch
struct Batch {
  uint32_t distance_to_next : 14;
  uint32_t continues_in_next : 1;
  uint32_t work_kind : 2;
  uint32_t function : 15;
  uint32_t first_work_offset;
  uint64_t work_bits;
};
inline constexpr uint32_t kTransferKind = 0;
inline constexpr uint32_t kCollectiveKind = 1;

// ncclDevWorkColl. The first and last channel have shares of their own, and the rest equal ones.
struct CollectiveWork {
  uint8_t first_channel;
  uint8_t last_channel;
  uint8_t warps;
  uint8_t other_flags : 7;
  uint8_t is_profiled : 1;
  std::byte root[4];
  std::byte* output;
  const std::byte* input;
  std::byte registration[32];
  uint64_t first_elements;
  uint64_t middle_elements;
  uint64_t last_elements;
  uint64_t first_chunk_grains : 21;
  uint64_t middle_chunk_grains : 21;
  uint64_t last_chunk_grains : 21;
  std::byte unused[8];
};
static_assert(sizeof(CollectiveWork) == 96);

// ncclDevWorkP2p: a send, a receive or both.
struct TransferWork {
  const std::byte* input;
  std::byte* output;
  uint64_t send_bytes;
  uint64_t receive_bytes;
  int32_t send_peer;
  int32_t receive_peer;
  uint8_t all_channels;
  uint8_t first_channel;
  uint8_t send_channels;
  uint8_t receive_channels;
  uint8_t send_chunk_code;
  uint8_t receive_chunk_code;
  uint8_t low_latency_bits : 2;
  uint8_t registration_bits : 4;
  uint8_t is_profiled : 1;
};
static_assert(sizeof(TransferWork) == 48);

}  // namespace ncclspy::rig
