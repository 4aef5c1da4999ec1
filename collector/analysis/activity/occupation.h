#pragma once

#include <cstdint>

#include "collector/model/process.h"

namespace ncclspy {

// What a live process's main thread is in, as far as the names in its stack tell.
enum class Occupation : uint8_t {
  kOther,  // Also when it was not looked at.
  kAwaitsRequests,
  // Waits for other ranks that are not recorded.
  kCollective,  // Of MPI, DeepEP or the like.
  kLock,        // One that processes share.
  kGpu,         // Where a custom all-reduce spins.
};

constexpr bool MayAwaitRanks(Occupation occupation) {
  return occupation >= Occupation::kCollective;
}

Occupation OccupationOf(const Process& process);

// Null if it was not read.
const Stack* MainThreadOf(const Process& process);

// "a lock", for those that may await ranks.
const char* Describe(Occupation occupation);

}  // namespace ncclspy
