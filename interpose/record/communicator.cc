#include "interpose/record/communicator.h"

#include <initializer_list>

#include "interpose/base/warn.h"

namespace ncclspy::preload {
namespace {

constexpr uint32_t kPeersOfUnknownSize = 1 << 17;

}  // namespace

bool CommunicatorPools::Init(const SegmentFile& segment_file) {
  using segment::SectionKind;
  file = &segment_file;
  stack_capacity = file->table<segment::Stack>(SectionKind::kStacks).capacity;
  if (!calls.Init(file->table<segment::Call>(SectionKind::kCalls)) ||
      !history.departures.Init(file->table<segment::Departure>(SectionKind::kDepartures)) ||
      !history.checkpoints.Init(file->table<segment::Checkpoint>(SectionKind::kCheckpoints)) ||
      !site_counts.Init(file->table<segment::SiteCount>(SectionKind::kSiteCounts)) ||
      !sequences.Init(file->table<segment::Sequence>(SectionKind::kSequences)) ||
      !gpu_progress.Init(file->table<segment::GpuProgress>(SectionKind::kGpuProgress))) {
    return false;
  }
  writers = MapArray<SequenceWriter>(sequences.capacity());
  return writers != nullptr;
}

bool CommunicatorPools::RunningLow() const {
  for (const Pool* pool :
       std::initializer_list<const Pool*>{&calls.pool, &history.departures, &history.checkpoints,
                                          &site_counts.lines(), &sequences, &gpu_progress}) {
    if (pool->available() < pool->capacity() / 2) return true;
  }
  return false;
}

SequenceWriter* Communicator::AddSequence(segment::Direction direction, int peer,
                                          CommunicatorPools& pools) {
  const bool collective = direction == segment::Direction::kCollective;
  // Peers leave some slots for the collectives of later communicators.
  if (collective || pools.sequences.available() > pools.sequences.capacity() / 16) {
    const uint32_t sequence_id = AtomicAdd(pools.last_sequence_id, 1);
    if (segment::Sequence* slot = pools.sequences.Add(
            sequences, SequenceWriter::NewRecord(sequence_id, id, direction, peer))) {
      SequenceWriter* writer = &pools.writers[pools.sequences.PositionOf(*slot)];
      writer->Start(slot);
      return writer;
    }
  }
  SetFlag(collective ? segment::kCountsUnreliable : segment::kPeersIncomplete);
  Warn(Cause::kSequencesFull,
       "the table of counters is full, so some calls go uncounted. Raise NCCLSPY_SEGMENT_SIZE");
  return nullptr;
}

SequenceWriter* Communicator::FindSequence(const segment::Call& call, CommunicatorPools& pools) {
  // Once a call has gone uncounted, a sequence begun later would have the wrong indices.
  SequenceWriter* found = nullptr;
  if (segment::IsCollective(call.op)) {
    if ((record->flags & segment::kCountsUnreliable) == 0) {
      found = AddSequence(segment::Direction::kCollective, -1, pools);
      Store(collectives, found);
    }
  } else {
    if (peer_capacity == 0) {
      peer_capacity = record->size > 0 ? record->size : kPeersOfUnknownSize;
      peers = MapArray<SequenceWriter*>(2 * size_t{peer_capacity});
      if (peers == nullptr) SetFlag(segment::kPeersIncomplete);
    }
    if (static_cast<uint32_t>(call.peer) >= peer_capacity) return nullptr;
    const bool send = call.op == segment::Op::kSend;
    if (peers != nullptr) {
      SequenceWriter*& entry = peers[2 * static_cast<size_t>(call.peer) + send];
      if (entry == nullptr && (record->flags & segment::kPeersIncomplete) == 0) {
        entry = AddSequence(send ? segment::Direction::kSend : segment::Direction::kRecv, call.peer,
                            pools);
      }
      found = entry;
    }
  }
  if (found == nullptr) pools.file->CountLoss(segment::kSequencesDropped);
  return found;
}

void Communicator::AddSiteCount(const segment::Call& call, CommunicatorPools& pools) {
  if (call.stack == 0) return;  // Counted as a lost stack.
  if (site_counts == nullptr) site_counts = MapArray<segment::SiteCount*>(pools.stack_capacity);
  if (site_counts != nullptr) {
    site_counts[call.stack] = pools.site_counts.Add(
        counted_sites,
        {.communicator = id, .stack = call.stack, .calls = 1, .first_entered = call.entered});
    if (site_counts[call.stack] != nullptr) return;
  }
  pools.file->CountLoss(segment::kSiteCountsDropped);
}

void Communicator::Release(CommunicatorPools& pools) {
  Retire(*record);
  Store(id, 0);
  Store(handle, nullptr);
  Store(described, false);
  Store(creator, 0);
  for (uint32_t at = Pool::First(sequences); at != Pool::kNone; at = pools.sequences.Next(at)) {
    Retire(pools.sequences[at]);
    pools.writers[at].Release(pools.history);
  }
  pools.sequences.RemoveAll(sequences);
  pools.site_counts.RemoveAll(counted_sites);
  pools.gpu_progress.RemoveAll(progress_slots);
  ring.Release(pools.calls);
  peer_ring.Release(pools.calls);
  UnmapArray(site_counts, pools.stack_capacity);
  UnmapArray(peers, 2 * size_t{peer_capacity});
  site_counts = nullptr;
  peers = nullptr;
  Store(collectives, nullptr);
  peer_capacity = children_in_creation = 0;
  last_stream_id = 0;
  progress_frozen = false;
  grows = grow_id_hash = last_poll = 0;
  awaited_at = nullptr;
  glimpsed = nullptr;
}

}  // namespace ncclspy::preload
