#include "tests/real_nccl/stand_ins/data_sockets.h"

#include <algorithm>
#include <chrono>
#include <mutex>

#include "tests/real_nccl/stand_ins/fault.h"
#include "tests/real_nccl/stand_ins/idling.h"
#include "tests/real_nccl/stand_ins/settings.h"

namespace ncclspy::rig {
namespace {

constexpr int kSendDirection = 0;
// NCCL spins until a message's header is whole, so one that may be a header is never cut.
constexpr int kLongestHeader = 256;

// Moves what it can of `size` bytes without blocking, from `*moved` on, and updates `*moved`.
using MoveFunction = int (*)(int direction, void* socket, void* data, int size, int* moved,
                             void* closed);
MoveFunction move_bytes = nullptr;

std::mutex faulty_send_mutex;
uint64_t bytes_since_armed = 0;
std::chrono::steady_clock::time_point next_slow_send;

// How many bytes the link takes now.
uint64_t Allowance(const Fault& fault) {
  if (bytes_since_armed < fault.bytes) return fault.bytes - bytes_since_armed;
  AnnounceFault();
  if (fault.kind != FaultKind::kSlowSends) return 0;
  constexpr uint64_t kBurstsPerSecond = 100;
  if (std::chrono::steady_clock::now() < next_slow_send) return 0;
  return fault.bytes_per_second / kBurstsPerSecond + 1;
}

int SendWithFault(void* socket, void* data, int size, int* moved, void* closed) {
  const std::lock_guard lock(faulty_send_mutex);
  const Fault& fault = GetFault();
  const uint64_t allowance = Allowance(fault);
  const int before = *moved;
  const bool is_header = size <= kLongestHeader;
  if (allowance == 0 && !(is_header && before > 0)) {
    if (fault.kind == FaultKind::kLostSends) *moved = size;
    return 0;
  }
  const int end = is_header ? size : before + std::min<uint64_t>(allowance, size - before);
  const int result = move_bytes(kSendDirection, socket, data, end, moved, closed);
  const uint64_t sent = *moved - before;
  if (bytes_since_armed >= fault.bytes) {
    next_slow_send = std::chrono::steady_clock::now() +
                     std::chrono::nanoseconds(sent * 1'000'000'000 / fault.bytes_per_second);
  }
  bytes_since_armed += sent;
  return result;
}

int MoveData(int direction, void* socket, void* data, int size, int* moved, void* closed) {
  const int before = *moved;
  const bool is_faulty = direction == kSendDirection && GetFault().HitsSends() && IsFaultArmed();
  const int result = is_faulty ? SendWithFault(socket, data, size, moved, closed)
                               : move_bytes(direction, socket, data, size, moved, closed);
  if (*moved != before) NoteProgress();
  return result;
}

}  // namespace

void RedirectDataSockets(const Library& library) {
  if (GetFault().bytes_per_second == 0) Die("RIG_SLOW_BYTES_PER_SECOND must not be 0");
  uint8_t* original = library.Find("_Z18ncclSocketProgress").address;
  move_bytes = reinterpret_cast<MoveFunction>(original);
  const size_t calls = library.Redirect(
      {library.Find("_Z17ncclNetSocketTest"), library.Find("_Z22persistentSocket")},
      {{original, reinterpret_cast<void*>(&MoveData)}});
  if (calls == 0) Die("found no call that moves the socket transport's data");
}

}  // namespace ncclspy::rig
