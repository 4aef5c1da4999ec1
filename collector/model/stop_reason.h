#pragma once

#include <cstdint>
#include <string_view>

namespace ncclspy {

// Why a job was stopped from outside. One stop prints several messages, and the earliest reason in
// this list says most.
enum class StopReason : uint8_t {
  kTimeLimit,
  kPreemption,
  kOtherLimit,
  kCancellation,
  kHangUp,
  kInterrupt,
  kUnstated,  // SIGTERM, or a step's cancellation, with which launchers clean up too.
};

// For a message with the code JOB_KILLED.
StopReason StopReasonIn(std::string_view message);

struct StopWording {
  std::string_view summary;
  std::string_view advice;
};
StopWording WordingOf(StopReason reason);

}  // namespace ncclspy
