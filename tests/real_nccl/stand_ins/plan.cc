#include "tests/real_nccl/stand_ins/plan.h"

#include <algorithm>
#include <cstring>

#include "tests/real_nccl/stand_ins/settings.h"

namespace ncclspy::rig {
namespace {

size_t DivideUp(size_t value, size_t divisor) { return (value + divisor - 1) / divisor; }
size_t RoundUp(size_t value, size_t unit) { return DivideUp(value, unit) * unit; }

template <typename T>
T Read(const std::byte* bytes) {
  T value;
  std::memcpy(&value, bytes, sizeof value);
  return value;
}

struct Range {
  size_t offset;
  size_t bytes;

  // The `index`th piece of `piece_bytes`. Those past the end are short or empty.
  Range Piece(size_t index, size_t piece_bytes) const {
    const size_t skipped = std::min(index * piece_bytes, bytes);
    return {offset + skipped, std::min(piece_bytes, bytes - skipped)};
  }
};

struct Share {
  Range range;
  size_t chunk_bytes;
};

Share ShareOf(const CollectiveWork& work, int channel) {
  constexpr size_t kGrainBytes = 512;
  const size_t first = work.first_elements * sizeof(float);
  if (channel == work.first_channel) return {{0, first}, work.first_chunk_grains * kGrainBytes};
  const size_t middle = work.middle_elements * sizeof(float);
  const size_t offset = first + (channel - work.first_channel - 1) * middle;
  if (channel < work.last_channel)
    return {{offset, middle}, work.middle_chunk_grains * kGrainBytes};
  return {{offset, work.last_elements * sizeof(float)}, work.last_chunk_grains * kGrainBytes};
}

// Each lap of the ring takes a chunk per rank. In its first half the sums grow, and in its second
// they spread. A chunk moves as two slices of two slots, also when they are empty.
void PlanAllReduce(const Communicator& communicator, int channel_number, const CollectiveWork& work,
                   Lane& lane) {
  const Channel& channel = communicator.channels[channel_number];
  Connection* from = &channel.peers[channel.previous_rank]->collective_receive;
  Connection* to = &channel.peers[channel.next_rank]->collective_send;
  const size_t ranks = communicator.size;
  const size_t last_hop = 2 * (ranks - 1);
  const size_t least_slice_bytes = communicator.buffer_bytes / kSlots / 16;
  const auto [share, whole_chunk_bytes] = ShareOf(work, channel_number);

  for (size_t number = 0; number * ranks * whole_chunk_bytes < share.bytes; ++number) {
    const Range lap = share.Piece(number, ranks * whole_chunk_bytes);
    const size_t chunk_bytes = RoundUp(DivideUp(lap.bytes, ranks), 16);
    for (size_t hop = 0; hop <= last_hop; ++hop) {
      const size_t owner = (channel.ring_position + 2 * ranks - 1 - hop) % ranks;
      const Range chunk = lap.Piece(owner, chunk_bytes);
      const size_t half_bytes = RoundUp(DivideUp(chunk.bytes, 2), 16 * sizeof(float));
      for (const size_t half : {0, 1}) {
        const Range slice = chunk.Piece(half, std::max(half_bytes, least_slice_bytes));
        lane.push_back({.from = hop > 0 ? from : nullptr,
                        .to = hop < last_hop ? to : nullptr,
                        .input = hop < ranks ? work.input + slice.offset : nullptr,
                        .output = hop >= ranks - 1 ? work.output + slice.offset : nullptr,
                        .bytes = slice.bytes,
                        .slots = 2});
      }
    }
  }
}

// The code is a float with five bits of exponent and three of mantissa.
size_t ChunkBytes(uint8_t code) {
  return code < 8 ? code : size_t{8U + code % 8U} << (code / 8 - 1);
}

// This channel's chunks of one direction. An empty share still takes a step.
std::vector<Range> TransferChunks(size_t bytes, size_t part, size_t parts, uint8_t chunk_code) {
  if (part >= parts) return {};
  const Range share = Range{0, bytes}.Piece(part, RoundUp(DivideUp(bytes, parts), 4096));
  std::vector<Range> chunks;
  do {
    chunks.push_back(share.Piece(chunks.size(), ChunkBytes(chunk_code)));
  } while (chunks.size() * ChunkBytes(chunk_code) < share.bytes);
  return chunks;
}

void PlanTransfer(const Communicator& communicator, int channel, const TransferWork& work,
                  std::vector<Lane>& lanes) {
  Peer* const* peers = communicator.channels[channel].peers;
  const size_t part = (channel - work.first_channel) & (work.all_channels - 1);
  const bool is_copy = work.send_peer == communicator.rank;
  const bool sends = part < work.send_channels;
  const bool receives = part < work.receive_channels;
  const int used_directions = (sends ? 1 : 0) | (receives ? 2 : 0);
  if (!is_copy && (work.low_latency_bits & used_directions) != 0) {
    Die("only the Simple protocol is played. Set NCCL_P2P_LL_THRESHOLD=0, and send no empty "
        "buffer");
  }

  Lane& sending = lanes.emplace_back();
  for (const Range chunk :
       TransferChunks(work.send_bytes, part, work.send_channels, work.send_chunk_code)) {
    sending.push_back({.to = is_copy ? nullptr : &peers[work.send_peer]->transfer_send,
                       .input = work.input + chunk.offset,
                       .output = is_copy ? work.output + chunk.offset : nullptr,
                       .bytes = chunk.bytes});
  }
  if (is_copy) return;
  Lane& receiving = lanes.emplace_back();
  for (const Range chunk :
       TransferChunks(work.receive_bytes, part, work.receive_channels, work.receive_chunk_code)) {
    receiving.push_back({.from = &peers[work.receive_peer]->transfer_receive,
                         .output = work.output + chunk.offset,
                         .bytes = chunk.bytes});
  }
}

template <typename Work>
std::vector<Work> WorksOf(const Batch& batch, const std::byte* arguments) {
  const auto launch = Read<Launch>(arguments);
  std::vector<Work> works;
  for (size_t bit = 0; bit < 64; ++bit) {
    if ((batch.work_bits >> bit & 1) == 0) continue;
    auto* work = reinterpret_cast<std::byte*>(&works.emplace_back());
    for (size_t i = 0; i < sizeof(Work); ++i) {  // A work may wrap around the queue's end.
      const size_t offset = batch.first_work_offset + bit * sizeof(Work) + i;
      work[i] = launch.works_are_in_queue != 0 ? launch.queue[offset & launch.queue_mask]
                                               : arguments[offset];
    }
  }
  return works;
}

}  // namespace

Plan PlanKernel(std::span<const std::byte> arguments, uint32_t all_reduce_function) {
  const auto launch = Read<Launch>(arguments.data());
  Plan plan = {launch.communicator};
  for (int channel = 0; channel < 64; ++channel) {
    if ((launch.channel_bits >> channel & 1) == 0) continue;
    size_t index = plan.channels.size();
    std::deque<Stage>& stages = plan.channels.emplace_back(ChannelPlan{channel}).stages;
    Batch batch = {};
    do {
      if (batch.continues_in_next == 0) stages.emplace_back().lanes.emplace_back();
      index += batch.distance_to_next;
      batch = Read<Batch>(&arguments[sizeof launch + index * sizeof batch]);
      Stage& stage = stages.back();
      if (batch.work_kind == kTransferKind) {
        for (const auto& work : WorksOf<TransferWork>(batch, arguments.data())) {
          PlanTransfer(*plan.communicator, channel, work, stage.lanes);
          stage.work_is_profiled.push_back(work.is_profiled != 0);
        }
      } else if (batch.work_kind == kCollectiveKind && batch.function == all_reduce_function) {
        for (const auto& work : WorksOf<CollectiveWork>(batch, arguments.data())) {
          PlanAllReduce(*plan.communicator, channel, work, stage.lanes.front());
          stage.work_is_profiled.push_back(work.is_profiled != 0);
        }
      } else {
        Die("the only collective played is AllReduce, as a sum of floats with Ring and Simple");
      }
    } while (batch.distance_to_next != 0);
  }
  return plan;
}

}  // namespace ncclspy::rig
