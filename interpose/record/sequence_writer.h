#pragma once

#include <cstdint>

#include "interpose/record/history_encoder.h"
#include "interpose/segment/slots.h"
#include "interpose/segment_format.h"

namespace ncclspy::preload {

// The budgets that all sequences share.
struct HistoryPools {
  SlotPool<segment::Departure> departures;
  SlotPool<segment::Checkpoint> checkpoints;
  uint32_t peer_windows;  // Atomic. How many peers' sequences have mapped theirs.
};

// Keeps one Sequence with its departures and checkpoints. Guarded by its communicator's lock.
class alignas(64) SequenceWriter {
 public:
  static segment::Sequence NewRecord(uint32_t id, uint32_t communicator,
                                     segment::Direction direction, int peer);

  void Start(segment::Sequence* record);
  void Release(HistoryPools& pools);

  // Returns the provisional index of a call that is being entered.
  uint64_t Issue(uint64_t time) {
#pragma GCC unroll 2
    for (const HistoryEncoder& encoder : encoders_) encoder.Prefetch();
    Store(record_->last_entered, time);
    Store(record_->issued, ++issued_);
    return issued_;
  }

  // An issued call took no index after all.
  void Withdraw() { Store(record_->issued, --issued_); }

  // NCCL took an issued call. Sets its final index.
  void Accept(segment::Call& call, uint32_t site_symbol, HistoryPools& pools);

 private:
  using Verdict = HistoryEncoder::Verdict;

  static constexpr uint32_t kFirstWindow = 32;

  bool is_collective() const { return record_->direction == segment::Direction::kCollective; }
  uint32_t window_size() const;
  void MapWindows();
  [[gnu::cold, gnu::noinline]] void WidenPeerWindows(HistoryPools& pools);
  [[gnu::cold, gnu::noinline]] void StopBeingExact(uint32_t aspect, uint64_t index);
  [[gnu::cold, gnu::noinline]] void WriteDepartures(const segment::Call& call,
                                                    const Verdict* verdicts, HistoryPools& pools);
  [[gnu::cold, gnu::noinline]] void WriteCheckpoint(HistoryPools& pools);

  segment::Sequence* record_;
  uint64_t issued_;
  segment::Prefix prefix_;  // Of the accepted calls.
  uint64_t block_size_;
  bool exact_[segment::kAspectCount];
  HistoryEncoder encoders_[segment::kAspectCount];
  uint32_t* windows_;  // Null while `first_windows_` serve.
  segment::Departure* last_departure_[segment::kAspectCount];
  uint32_t departure_count_[segment::kAspectCount];
  Chain departures_;
  Chain checkpoints_;
  uint32_t first_windows_[segment::kAspectCount][kFirstWindow];
};

}  // namespace ncclspy::preload
