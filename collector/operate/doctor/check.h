#pragma once

#include <cstdint>
#include <string>
#include <vector>
#include "collector/model/code.h"

namespace ncclspy {

enum class Health : uint8_t { kOk, kNote, kWarning, kError };

// One line of `ncclspy doctor`.
struct Check {
  Health health = Health::kOk;
  std::string message;
  Code code = Code::kNone;  // None when all is well.
};
using Checks = std::vector<Check>;

}  // namespace ncclspy
