#include "tools/sim/nccl/transfer.h"

#include <algorithm>
#include <cstring>
#include <deque>
#include <functional>
#include <map>
#include <span>
#include <utility>

#include "tools/sim/gpu/knobs.h"

namespace ncclspy::sim {
namespace {

// The transfers with one peer in one direction.
struct Lane {
  std::deque<Transfer> waiting;
  size_t offset = 0;  // Into the first.

  // Moves one slot if it can.
  bool Step(Fabric& fabric) {
    const Transfer& transfer = waiting.front();
    const bool moved = transfer.is_send ? Write(fabric, transfer) : Read(fabric, transfer);
    if (!moved) return false;
    fabric.Notify(transfer.peer);
    if (offset == 0) waiting.pop_front();
    return true;
  }

  bool Write(const Fabric& fabric, const Transfer& send) {
    Channel& channel = fabric.messages(fabric.rank(), send.peer);
    const std::span<Slot> slots = fabric.message_slots(fabric.rank(), send.peer);
    const uint64_t unread = channel.written - channel.read;
    if (unread == slots.size()) return false;
    // An empty queue starts again at slot 0, so that only a backlog takes more memory.
    if (unread == 0) channel.first = channel.written.load();
    Slot& slot = slots[(channel.written - channel.first) % slots.size()];
    slot.signature = send.bytes;
    slot.size = std::min(kSlotBytes, send.bytes - offset);
    if (slot.size != 0) std::memcpy(slot.data, static_cast<char*>(send.buffer) + offset, slot.size);
    Advance(slot);
    ++channel.written;
    return true;
  }

  bool Read(Fabric& fabric, const Transfer& receive) {
    Channel& channel = fabric.messages(receive.peer, fabric.rank());
    if (channel.written == channel.read) return false;
    const std::span<Slot> slots = fabric.message_slots(receive.peer, fabric.rank());
    const Slot& slot = slots[(channel.read - channel.first) % slots.size()];
    if (slot.signature != receive.bytes && !GetKnobs().mismatch_completes) {
      if (!fabric.IsOverNetwork(receive.peer)) return false;
      // A socket's message carries its size, and only has to fit.
      if (slot.signature > receive.bytes) {
        fabric.ReportTruncated(receive.peer, slot.signature, receive.bytes);
        return false;
      }
    }
    if (offset < receive.bytes) {
      std::memcpy(static_cast<char*>(receive.buffer) + offset, slot.data,
                  std::min<size_t>(slot.size, receive.bytes - offset));
    }
    Advance(slot);
    ++channel.read;
    return true;
  }

  void Advance(const Slot& slot) {
    offset += slot.size;
    if (offset == slot.signature) offset = 0;
  }
};

}  // namespace

bool RunTransfers(Fabric& fabric, const std::vector<Transfer>& transfers) {
  std::map<std::pair<int, bool>, Lane> lanes;
  for (const Transfer& transfer : transfers) {
    lanes[{transfer.peer, transfer.is_send}].waiting.push_back(transfer);
  }
  const auto lost_a_sender = [&] {
    for (const auto& [key, lane] : lanes) {
      const auto [peer, is_send] = key;
      if (is_send || !fabric.IsOverNetwork(peer) || !fabric.HasClosed(peer)) continue;
      const Channel& channel = fabric.messages(peer, fabric.rank());
      if (channel.written != channel.read) continue;  // What it sent first still arrives.
      fabric.ReportClosed(peer);
      return true;
    }
    return false;
  };
  const auto move_all = [&] {
    for (bool moved = true; moved;) {
      moved = false;
      for (auto& [key, lane] : lanes) {
        while (!lane.waiting.empty() && lane.Step(fabric)) moved = true;
      }
    }
    std::erase_if(lanes, [](const auto& entry) { return entry.second.waiting.empty(); });
    return lanes.empty();
  };
  return fabric.Await(Fabric::kAnyPeer, move_all,
                      fabric.has_network() ? lost_a_sender : std::function<bool()>());
}

}  // namespace ncclspy::sim
