#pragma once

#include <string>

#include "absl/status/statusor.h"

namespace ncclspy {

// `ncclspy doctor`. Without a program, it checks the default Python.
absl::StatusOr<int> Doctor(const std::string& program);

}  // namespace ncclspy
