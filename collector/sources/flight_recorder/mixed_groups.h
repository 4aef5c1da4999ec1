#pragma once

#include <cstdint>
#include <vector>

#include "collector/model/process.h"

// In a group such as "cpu:gloo,cuda:nccl", c10d's hook gives one series of numbers to the calls of
// both backends, and keeps each backend's entries in a dump of its own.
namespace ncclspy::flight_recorder {

struct MixedMember {
  Process* process = nullptr;
  uint16_t membership = 0;
  bool shows_latest = false;  // As in Coverage.
  bool shows_everything = false;
  uint64_t later_calls = 0;     // On the other backend, after the dump's last entry.
  bool may_be_waiting = false;  // The last of those is not known to have finished.
};

struct MixedGroup {
  std::vector<MixedMember> members;
  bool other_has_collectives = false;  // By the numbers that the entries leave out.
  bool other_has_transfers = false;
};

// Makes equal indices mean calls that the dumped backend pairs. They stay PyTorch's numbers for as
// long as all ranks gave each number to the same backend. Where ranks wait on the other backend,
// every member gets a membership for it.
void SeparateBackends(const MixedGroup& group);

}  // namespace ncclspy::flight_recorder
