// How the ranks' progress threads sleep and wake each other.
#pragma once

#include <chrono>
#include <optional>
#include <vector>

#include "tools/sim/nccl/fabric.h"

namespace ncclspy::sim {

// Belongs to one progress thread. It rings only once that has done all it can, which saves most
// switches between processes.
class Bells {
 public:
  using Clock = std::chrono::steady_clock;

  explicit Bells(const Fabric& fabric) : fabric_(fabric) {}

  // From any thread.
  static void RingNow(const Fabric& fabric, int rank);

  // Call before looking for things to do: Sleep returns at once after a ring since then.
  void Listen();
  void Sleep();
  void Ring(int rank);
  void WakeAt(Clock::time_point time);

  // Whether `count` is above `floor`. If not, the RingWaiter that follows its change wakes us.
  bool HasRoom(Wire& wire, const Word& count, int64_t floor) const;
  void RingWaiter(Wire& wire);

 private:
  const Fabric& fabric_;
  uint32_t rings_ = 0;
  std::vector<int> due_;
  std::optional<Clock::time_point> alarm_;
};

}  // namespace ncclspy::sim
