// What joins the ranks of one communicator: a shared file, and a way to sleep until it changes.
#pragma once

#include <nccl.h>

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "tools/sim/nccl/wire.h"

namespace ncclspy::sim {

// As in NCCL, a sender can run this many slots ahead of its receivers.
inline constexpr size_t kSlots = 8;
inline constexpr size_t kSlotBytes = 32 << 10;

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
  Word sender_connected;
  Word receiver_connected;
  Word signals;
  Slot slots[kSlots];
};

// Written by its rank, apart from the doorbell and the bits that ask for it.
struct Member {
  Word claimed;
  uint64_t host;
  int pid;
  int pci_bus;
  int version;
  std::atomic<uint32_t> doorbell;
  Word awaited_peers;  // One bit for each rank, modulo 64.
  Word host_steps;
  uint64_t host_values[2];
  Word collectives_connected;
  Word departed;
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
  Channel& puts(int from, int to) const { return channels_[2 * (from * size_ + to) + 1]; }
  Wire& wire(const Route& route) const {
    const size_t pair = static_cast<size_t>(route.from) * size_ + route.to;
    return wires_[2 * (pair * kChannels + route.channel) + (route.for_transfers ? 1 : 0)];
  }
  // The step protocol needs every rank, so all take part if one asked for it.
  bool takes_steps() const;

  // Sleeps until `ready`, which `peer` will bring about. False if interrupted first.
  template <typename Ready>
  bool Await(int peer, Ready ready) {
    while (!ready()) {
      const uint32_t rings = Listen(peer);
      if (ready()) break;
      if (interrupted_) return false;
      Sleep(rings);
    }
    return true;
  }
  bool Hang() {
    return Await(rank_, [] { return false; });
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
  ncclResult_t CheckMembers() const;
  uint32_t Listen(int peer);
  void Sleep(uint32_t rings, long milliseconds = 0);

  int size_ = 0;
  int rank_ = 0;
  Header* header_ = nullptr;
  size_t mapped_bytes_ = 0;
  std::atomic<Member*> members_ = nullptr;
  Channel* channels_ = nullptr;
  Wire* wires_ = nullptr;
  std::atomic<bool> interrupted_ = false;
};

}  // namespace ncclspy::sim
