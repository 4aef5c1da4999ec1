// What joins the ranks of one communicator: a shared file, and a way to sleep until it changes.
#pragma once

#include <nccl.h>

#include <atomic>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "tools/sim/nccl/wire.h"

namespace ncclspy::sim {

// As in NCCL, a sender can run this many slots ahead of its receivers.
inline constexpr size_t kSlots = 8;
inline constexpr size_t kSlotBytes = 32 << 10;
// Sockets hold more: NCCL 2.28.9 completed 33 sends of 128 KiB that nobody received.
inline constexpr size_t kNetworkSlots = 132;
// A death rings no bell, so a rank that waits for the network looks for one this often.
inline constexpr std::chrono::milliseconds kProbeInterval(200);

struct Slot {
  Word position;       // In a collective: which piece of which one. Written last.
  uint64_t signature;  // What both sides must agree on; for a put, the window.
  uint64_t offset;     // For a put.
  uint64_t size;
  alignas(8) std::byte data[kSlotBytes];
};

// A queue from one rank to another.
struct Channel {
  Word written;
  Word read;
  Word first;  // The count that slot 0 stands for.
  Word sender_connected;
  Word receiver_connected;
  Word signals;
  Slot slots[kSlots];
};

// Written by its rank, apart from the doorbell and the bits that ask for it.
struct Member {
  Word claimed;
  uint64_t host;
  uint64_t host_id;  // Of NCCL_HOSTID alone.
  int pid;
  int pci_bus;
  int version;
  std::atomic<uint32_t> doorbell;
  Word awaited_peers;  // One bit for each rank, modulo 64.
  Word host_steps;
  uint64_t host_values[2];
  Word collectives_connected;
  Word departed;
  Word closed;    // Its connections, once it no longer waits for its host.
  Word consumed;  // Every piece of a collective before this position is finished with.
  StepMember steps;
  Slot board[kSlots];
};

class Fabric {
 public:
  static constexpr int kAnyPeer = -1;

  Fabric() = default;
  Fabric(const Fabric&) = delete;
  Fabric& operator=(const Fabric&) = delete;
  ~Fabric();

  // Blocks until all ranks have joined under this name, or until Interrupt.
  ncclResult_t Join(uint64_t name, int size, int rank, int device, bool wants_steps);

  int size() const { return size_; }
  int rank() const { return rank_; }
  Member& member(int rank) const { return members_.load()[rank]; }
  Member& self() const { return member(rank_); }
  Channel& messages(int from, int to) const { return channels_[2 * (from * size_ + to)]; }
  std::span<Slot> message_slots(int from, int to) const;
  Channel& puts(int from, int to) const { return channels_[2 * (from * size_ + to) + 1]; }
  Wire& wire(const Route& route) const {
    const size_t pair = static_cast<size_t>(route.from) * size_ + route.to;
    return wires_[2 * (pair * kChannels + route.channel) + (route.for_transfers ? 1 : 0)];
  }
  // The step protocol needs every rank, so all take part if one asked for it.
  bool takes_steps() const;

  bool has_network() const { return network_slots_ != nullptr; }
  bool IsOverNetwork(int peer) const { return member(peer).host_id != self().host_id; }
  // Whether a peer over the network has died or closed its communicator.
  bool HasClosed(int peer) const;
  // These log and set the network's error, unless it has one already.
  void ReportClosed(int peer);
  void ReportTruncated(int peer, size_t sent_bytes, size_t expected_bytes);
  ncclResult_t network_error() const { return network_error_; }

  // Sleeps until `ready`, which `peer` will bring about. False if interrupted first.
  // `failed`, if given, is asked every kProbeInterval, and turns the wait into a hang.
  template <typename Ready>
  bool Await(int peer, Ready ready, const std::function<bool()>& failed = {}) {
    auto next_probe = std::chrono::steady_clock::now() + kProbeInterval;
    while (!ready()) {
      const uint32_t rings = Listen(peer);
      if (ready()) break;
      if (interrupted_) return false;
      Sleep(rings, failed ? kProbeInterval.count() : 0);
      if (!failed || std::chrono::steady_clock::now() < next_probe) continue;
      if (failed()) return Hang();
      next_probe = std::chrono::steady_clock::now() + kProbeInterval;
    }
    return true;
  }
  bool Hang(const std::function<bool()>& failed = {}) {
    return Await(rank_, [] { return false; }, failed);
  }
  // Wakes a rank, or all, if waiting for this one.
  void Notify(int peer);
  void NotifyAll();
  // Ends every wait of this rank, until Resume.
  void Interrupt();
  void Resume() { interrupted_ = false; }
  bool interrupted() const { return interrupted_; }

  // A barrier between the hosts that gathers one value from each. Empty if interrupted.
  std::vector<uint64_t> ExchangeOnHost(uint64_t value);
  // Tells the others that this rank has left; with `wait`, waits for those on the same host.
  void Depart(bool wait);

 private:
  struct Header;

  ncclResult_t Map(const char* path);
  ncclResult_t MapNetwork();
  ncclResult_t CheckMembers() const;
  uint32_t Listen(int peer);
  void Sleep(uint32_t rings, long milliseconds = 0);

  int size_ = 0;
  int rank_ = 0;
  int file_ = -1;  // After Join, open only with a network.
  Header* header_ = nullptr;
  size_t mapped_bytes_ = 0;
  std::atomic<Member*> members_ = nullptr;
  Channel* channels_ = nullptr;
  Wire* wires_ = nullptr;
  Slot* network_slots_ = nullptr;
  std::atomic<bool> network_failed_ = false;  // Set before the warning, and the error after it.
  std::atomic<ncclResult_t> network_error_ = ncclSuccess;
  std::atomic<bool> interrupted_ = false;
};

}  // namespace ncclspy::sim
