#pragma once

#include <string>

#include "absl/status/statusor.h"

namespace ncclspy {

// `ncclspy explain`. Without a code, it lists them all.
absl::StatusOr<int> Explain(const std::string& code, bool as_markdown);

}  // namespace ncclspy
