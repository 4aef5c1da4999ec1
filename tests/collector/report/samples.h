#pragma once

#include <string>

#include "collector/model/diagnosis.h"

namespace ncclspy {

// A made-up diagnosis: "healthy", "mismatch", "framework", "missing", "deadlock", "pipeline",
// "slow", "bare", or "crowded", which has `size` of everything. `text` is added to all that the job
// itself names.
DiagnosedJob MakeSample(const std::string& name, int size, const std::string& text);

}  // namespace ncclspy
