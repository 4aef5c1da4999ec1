#pragma once

#include <string>

#include "absl/status/statusor.h"

// An install, a wheel and the build tree all have bin/ and lib/ side by side.
namespace ncclspy {

// The absolute path of the running program.
std::string OwnExecutable();

// The absolute path of a file that was installed with this program, such as "bin/ncclspy-collect".
absl::StatusOr<std::string> FindInstalledFile(const std::string& relative_path);

// The absolute path of libncclspy.so.
absl::StatusOr<std::string> FindPreload();

// `ncclspy lib`.
absl::StatusOr<int> PrintPreloadPath();

}  // namespace ncclspy
