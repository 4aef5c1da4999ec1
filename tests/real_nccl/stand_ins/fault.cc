#include "tests/real_nccl/stand_ins/fault.h"

#include <atomic>
#include <utility>

#include "tests/real_nccl/stand_ins/settings.h"

namespace ncclspy::rig {
namespace {

std::atomic<bool> is_fault_armed = false;
std::atomic<bool> is_fault_announced = false;

FaultKind KindNamed(std::string_view wanted) {
  constexpr std::pair<std::string_view, FaultKind> kKinds[] = {
      {"", FaultKind::kNone},
      {"lost-sends", FaultKind::kLostSends},
      {"blocked-sends", FaultKind::kBlockedSends},
      {"slow-sends", FaultKind::kSlowSends},
      {"frozen-kernel", FaultKind::kFrozenKernel},
      {"unstarted-kernel", FaultKind::kUnstartedKernel},
      {"slow-kernel", FaultKind::kSlowKernel},
  };
  std::string names;
  for (const auto& [name, kind] : kKinds) {
    if (name == wanted) return kind;
    (names += name) += ' ';
  }
  Die("RIG_FAULT must be one of" + names);
}

}  // namespace

const Fault& GetFault() {
  static const Fault kFault = {
      .kind = KindNamed(TextSetting("RIG_FAULT")),
      .round = NumberSetting("RIG_FAULT_ROUND", 0),
      .step = NumberSetting("RIG_FAULT_STEP", 0),
      .bytes = NumberSetting("RIG_FAULT_BYTES", 0),
      .bytes_per_second = NumberSetting("RIG_SLOW_BYTES_PER_SECOND", 1 << 20),
      .step_microseconds = NumberSetting("RIG_SLOW_STEP_MICROSECONDS", 100'000),
  };
  return kFault;
}

void ArmFault() { is_fault_armed = true; }

bool IsFaultArmed() { return is_fault_armed; }

void AnnounceFault() {
  if (is_fault_announced.exchange(true)) return;
  std::printf("rig: fault struck: %s\n", std::getenv("RIG_FAULT"));
  std::fflush(stdout);
}

}  // namespace ncclspy::rig
