#pragma once

#include "absl/status/statusor.h"
#include "collector/operate/run/run_options.h"

namespace ncclspy {

// `ncclspy run`.
absl::StatusOr<int> RunUnderWatch(RunOptions options);

}  // namespace ncclspy
