#pragma once

#include <optional>
#include <string>
#include <vector>

#include "collector/model/diagnosis.h"
#include "tests/bench/accuracy/program.h"
#include "tests/bench/accuracy/random.h"

namespace ncclspy::accuracy {

enum class Fault : uint8_t {
  kNone,
  kStuck,
  kTwoStuck,
  kKilled,
  kException,
  kEarlyExit,
  kArgumentHangs,
  kArgumentCompletes,
  kSkippedCall,
  kExtraCall,
  kSilentShift,
  kMissedEvaluation,
  kOppositeOrder,
  kWrongTransfer,
  kMissingTransfer,
  kStaleAllToAll,
  kSkippedAllToAll,
  kStuckStream,
  kTransportStall,
  kNeverJoins,
};
inline constexpr int kFaultKinds = static_cast<int>(Fault::kNeverJoins);
const char* Name(Fault fault);

// Why no analysis could single out the culprit.
enum class Doubt : uint8_t {
  kNone,
  kNoPrecedent,
  kNoEffect,
  kGpuUnseen,
  kNothingShowsHang,
  kHostUnseen,
  kNotCounted,
};
const char* Explain(Doubt doubt);

// What was done to a job, and so what its verdict should be.
struct Truth {
  Fault fault = Fault::kNone;
  std::vector<int> culprits;
  std::vector<Kind> kinds;  // Each is a fair name for what the fault caused.
  Doubt doubt = Doubt::kNone;
  std::string description;
  int rank = 0;  // With `step`, where the script was changed.
  int step = 0;
  int group = 0;  // That step's communicator.
  // For a changed sequence of collectives: the indices that are right as the first divergence.
  // Among equal calls from one line, any could be the one that was skipped. 0 for other faults.
  uint64_t first_index = 0;
  uint64_t last_index = 0;
};

// Changes the script of a random rank at a random step. Empty, and the program unchanged, when the
// job has no place for this fault. A kill changes no script: the caller picks its moment.
std::optional<Truth> Inject(Fault fault, Program& program, Random& random);

}  // namespace ncclspy::accuracy
