#include "tools/sim/nccl/bells.h"

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>

namespace ncclspy::sim {

void Bells::RingNow(const Fabric& fabric, int rank) {
  StepMember& member = fabric.member(rank).steps;
  ++member.bell;
  if (member.sleeping) syscall(SYS_futex, &member.bell, FUTEX_WAKE, 1, nullptr, nullptr, 0);
}

void Bells::Listen() {
  rings_ = fabric_.self().steps.bell;
  alarm_.reset();
}

void Bells::Sleep() {
  for (const int rank : due_) RingNow(fabric_, rank);
  due_.clear();
  timespec limit{};
  if (alarm_) {
    const int64_t left = std::chrono::nanoseconds(*alarm_ - Clock::now()).count();
    if (left <= 0) return;
    limit = {left / 1'000'000'000, left % 1'000'000'000};
  }
  StepMember& self = fabric_.self().steps;
  self.sleeping = true;
  syscall(SYS_futex, &self.bell, FUTEX_WAIT, rings_, alarm_ ? &limit : nullptr, nullptr, 0);
  self.sleeping = false;
}

void Bells::Ring(int rank) {
  if (rank != fabric_.rank() && std::ranges::count(due_, rank) == 0) due_.push_back(rank);
}

void Bells::WakeAt(Clock::time_point time) { alarm_ = std::min(alarm_.value_or(time), time); }

bool Bells::HasRoom(Wire& wire, const Word& count, int64_t floor) const {
  if (static_cast<int64_t>(count) > floor) return true;
  wire.waiter = fabric_.rank() + 1;
  return static_cast<int64_t>(count) > floor;
}

void Bells::RingWaiter(Wire& wire) {
  if (const uint64_t waiter = wire.waiter.exchange(0)) Ring(static_cast<int>(waiter - 1));
}

}  // namespace ncclspy::sim
