#pragma once

#include <cstdint>
#include <vector>

#include "tests/bench/accuracy/execution.h"
#include "tests/bench/accuracy/faults.h"
#include "tests/bench/accuracy/program.h"

namespace ncclspy::accuracy {

// When the evidence is taken.
enum class Moment : uint8_t { kLive, kAfterExit, kAfterWatchdog, kAfterLauncher, kAfterJobKill };
const char* Name(Moment moment);

// When a launcher signals a rank that is still alive.
struct LauncherStop {
  Nanos time = kNever;
  bool after_failure = false;  // Of a rank on its own host.
};

// One job, its run, and the truth about it.
struct Trial {
  uint64_t seed = 0;
  Program program;
  Truth truth;
  Trace trace;
  Moment moment = Moment::kLive;
  bool in_long_pause =
      false;  // Rank 0 has kept the others waiting for about --stall-after or more.
  std::vector<Nanos> sampled;       // Per host.
  std::vector<LauncherStop> stops;  // Per rank; empty if no launcher stopped any.
};

// Odd seeds give faulty jobs, and even seeds healthy ones. One pair in 50 gets real segments.
Trial MakeTrial(uint64_t seed);

}  // namespace ncclspy::accuracy
