#include "interpose/record/sequence_writer.h"

#include "interpose/base/text.h"

namespace ncclspy::preload {
namespace {

using segment::kArguments;
using segment::kAspectCount;
using segment::kSites;

constexpr uint64_t kFirstBlockSize = 16;
constexpr uint32_t kCollectiveWindow = 1 << 16;
constexpr uint32_t kPeerWindow = 1 << 13;
constexpr uint32_t kMostPeerWindows = 2048;
constexpr uint32_t kCollectiveCheckpoints = 128;
constexpr uint32_t kPeerCheckpoints = 16;
constexpr uint32_t kFewRecords = 4;

// A sequence may grow only while it is small beside what is left, so a noisy one cannot starve the
// others. Peers can number thousands, so they get less each and leave half for collectives, or a
// quarter for the sake of each one's first few records.
bool IsWithinShare(uint32_t used, const Pool& pool, bool collective) {
  const uint32_t available = pool.available();
  if (collective) return used < available / 2;
  if (used < kFewRecords) return available > pool.capacity() / 4;
  const uint32_t reserve = pool.capacity() / 2;
  return available > reserve && used <= (available - reserve) / 8;
}

}  // namespace

segment::Sequence SequenceWriter::NewRecord(uint32_t id, uint32_t communicator,
                                            segment::Direction direction, int peer) {
  return {.id = id,
          .communicator = communicator,
          .peer = peer,
          .direction = direction,
          .block_size = kFirstBlockSize};
}

uint32_t SequenceWriter::window_size() const {
  return is_collective() ? kCollectiveWindow : kPeerWindow;
}

void SequenceWriter::Start(segment::Sequence* record) {
  *this = {};
  record_ = record;
  block_size_ = record->block_size;
  for (uint32_t aspect = 0; aspect < kAspectCount; ++aspect) {
    exact_[aspect] = true;
    encoders_[aspect] = HistoryEncoder(first_windows_[aspect], kFirstWindow);
  }
  if (is_collective()) MapWindows();
}

// Without them the history is as exact, but finds only short periods.
void SequenceWriter::MapWindows() {
  windows_ = MapArray<uint32_t>(kAspectCount * window_size());
  for (uint32_t aspect = 0; windows_ != nullptr && aspect < kAspectCount; ++aspect) {
    encoders_[aspect].MoveTo(windows_ + aspect * window_size(), window_size());
  }
}

// A gather has thousands of peers with a call or two each, and each mapping costs two pages.
void SequenceWriter::WidenPeerWindows(HistoryPools& pools) {
  if (is_collective() || (!exact_[kArguments] && !exact_[kSites])) return;
  if (AtomicAdd(pools.peer_windows, 1) <= kMostPeerWindows) MapWindows();
  if (windows_ == nullptr) AtomicAdd(pools.peer_windows, -1);
}

void SequenceWriter::Release(HistoryPools& pools) {
  pools.departures.RemoveAll(departures_);
  pools.checkpoints.RemoveAll(checkpoints_);
  if (windows_ != nullptr && !is_collective()) AtomicAdd(pools.peer_windows, -1);
  UnmapArray(windows_, kAspectCount * window_size());
}

void SequenceWriter::Accept(segment::Call& call, uint32_t site_symbol, HistoryPools& pools) {
  const uint64_t index = call.index = ++prefix_.index;
  if (index == kFirstWindow) [[unlikely]] {
    WidenPeerWindows(pools);
  }
  const uint64_t arguments = HashArguments(call);
  const auto encode = [this](uint32_t aspect, uint32_t symbol) {
    if (!exact_[aspect]) [[unlikely]] {
      return Verdict::kPredicted;
    }
    return encoders_[aspect].Add(symbol);
  };
  const Verdict verdicts[kAspectCount] = {encode(kArguments, Fold(arguments)),
                                          encode(kSites, site_symbol)};
  if (verdicts[kArguments] != Verdict::kPredicted || verdicts[kSites] != Verdict::kPredicted) {
    WriteDepartures(call, verdicts, pools);
  }

  prefix_.hash[kArguments] = Mix(prefix_.hash[kArguments], HashForMatching(call, arguments));
  prefix_.hash[kSites] = Mix(prefix_.hash[kSites], site_symbol);
  if ((index & (block_size_ - 1)) == 0) WriteCheckpoint(pools);

  // A reader checks the index last, so it must change first.
  segment::Prefix& latest = record_->latest[index % 2];
  Store(latest.index, index);
  Store(latest.hash[kArguments], prefix_.hash[kArguments]);
  Store(latest.hash[kSites], prefix_.hash[kSites]);
  Store(record_->accepted, index);
}

void SequenceWriter::StopBeingExact(uint32_t aspect, uint64_t index) {
  exact_[aspect] = false;
  Store(record_->inexact_from[aspect], index);
}

void SequenceWriter::WriteDepartures(const segment::Call& call, const Verdict* verdicts,
                                     HistoryPools& pools) {
  segment::Departure departure = {.sequence = record_->id, .call = call};
  for (uint32_t aspect = 0; aspect < kAspectCount; ++aspect) {
    const uint32_t distance = encoders_[aspect].distance();
    if (verdicts[aspect] == Verdict::kRevised) {
      Store(last_departure_[aspect]->distance[aspect], distance);
    } else if (verdicts[aspect] == Verdict::kDeparted) {
      if (IsWithinShare(departure_count_[aspect], pools.departures, is_collective())) {
        departure.distance[aspect] = distance;
      } else {
        StopBeingExact(aspect, call.index);
      }
    }
  }
  if (departure.distance[kArguments] == 0 && departure.distance[kSites] == 0) return;

  segment::Departure* slot = pools.departures.Add(departures_, departure);
  for (uint32_t aspect = 0; aspect < kAspectCount; ++aspect) {
    if (departure.distance[aspect] == 0) continue;
    if (slot == nullptr) StopBeingExact(aspect, call.index);
    last_departure_[aspect] = slot;
    ++departure_count_[aspect];
  }
}

void SequenceWriter::WriteCheckpoint(HistoryPools& pools) {
  const uint32_t most = is_collective() ? kCollectiveCheckpoints : kPeerCheckpoints;
  while (prefix_.index % block_size_ == 0) {
    if (checkpoints_.size < most &&
        IsWithinShare(checkpoints_.size, pools.checkpoints, is_collective()) &&
        pools.checkpoints.Add(checkpoints_, {.sequence = record_->id, .prefix = prefix_}) !=
            nullptr) {
      return;
    }
    block_size_ *= 2;
    Store(record_->block_size, block_size_);
    pools.checkpoints.RemoveIf(checkpoints_, [&](const segment::Checkpoint& checkpoint) {
      return checkpoint.prefix.index % block_size_ != 0;
    });
  }
}

}  // namespace ncclspy::preload
