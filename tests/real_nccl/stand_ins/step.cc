#include "tests/real_nccl/stand_ins/step.h"

#include <algorithm>
#include <atomic>
#include <cstring>

namespace ncclspy::rig {
namespace {

Slot& CurrentSlot(const Connection& connection) {
  return connection.slots[connection.position % kSlots];
}

std::byte* CurrentData(const Connection& connection) {
  const Slot& slot = CurrentSlot(connection);
  return connection.buffer + (slot.uses_offset != 0
                                  ? slot.offset
                                  : connection.position % kSlots * connection.slot_bytes);
}

// In blocks, which the compiler turns into vector instructions. Both inputs may be the output.
void AddFloats(std::byte* sum, const std::byte* left, const std::byte* right, size_t bytes) {
  const auto add = [&]<size_t kCount>(size_t offset) {
    float a[kCount];
    float b[kCount];
    std::memcpy(a, left + offset, sizeof a);
    std::memcpy(b, right + offset, sizeof b);
    for (size_t i = 0; i < kCount; ++i) a[i] += b[i];
    std::memcpy(sum + offset, a, sizeof a);
  };
  size_t offset = 0;
  for (; offset + 4 * sizeof(float) <= bytes; offset += 4 * sizeof(float))
    add.operator()<4>(offset);
  for (; offset < bytes; offset += sizeof(float)) add.operator()<1>(offset);
}

}  // namespace

bool IsReady(const Step& step) {
  const Connection* from = step.from;
  const Connection* to = step.to;
  // A shared buffer's `emptied` starts at minus kSlots, and the sum wraps.
  return (from == nullptr || std::atomic_ref(*from->filled) >= from->position + step.slots) &&
         (to == nullptr || std::atomic_ref(*to->emptied) + kSlots >= to->position + step.slots);
}

void Take(const Step& step) {
  std::byte* result = step.to != nullptr ? CurrentData(*step.to) : step.output;
  if (step.from != nullptr && step.input != nullptr) {
    AddFloats(result, CurrentData(*step.from), step.input, step.bytes);
  } else {
    std::copy_n(step.from != nullptr ? CurrentData(*step.from) : step.input, step.bytes, result);
  }
  if (step.to != nullptr) {
    if (step.output != nullptr) std::copy_n(result, step.bytes, step.output);
    std::atomic_ref(CurrentSlot(*step.to).bytes) = static_cast<int64_t>(step.bytes);
    std::atomic_ref(*step.to->filled) = step.to->position += step.slots;
  }
  if (step.from != nullptr)
    std::atomic_ref(*step.from->emptied) = step.from->position += step.slots;
}

bool HasUnsentData(const Connection& to) {
  return std::any_of(to.slots, to.slots + kSlots,
                     [](Slot& slot) { return std::atomic_ref(slot.bytes) != -1; });
}

}  // namespace ncclspy::rig
