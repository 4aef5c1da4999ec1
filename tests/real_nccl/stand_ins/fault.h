// The one fault of this process. The kernel arms it at the chosen step, and it never heals.
#pragma once

#include <cstdint>

namespace ncclspy::rig {

enum class FaultKind {
  kNone,
  kLostSends,
  kBlockedSends,
  kSlowSends,
  kFrozenKernel,
  kUnstartedKernel,
  kSlowKernel,
};

struct Fault {
  FaultKind kind;
  uint64_t round;  // Counts this process's kernels from 0.
  uint64_t step;
  uint64_t bytes;  // What the sockets still carry normally once it is armed.
  uint64_t bytes_per_second;
  uint64_t step_microseconds;

  bool HitsSends() const {
    return kind == FaultKind::kLostSends || kind == FaultKind::kBlockedSends ||
           kind == FaultKind::kSlowSends;
  }
};

const Fault& GetFault();
void ArmFault();
bool IsFaultArmed();
// Prints a line for the test, the first time.
void AnnounceFault();

}  // namespace ncclspy::rig
