#pragma once

#include <string>
#include <utility>
#include <vector>

#include "collector/model/diagnosis.h"

namespace ncclspy {

// What passes and rules have to say besides a verdict.
struct Notes {
  std::vector<Finding> warnings;
  std::vector<std::string> gaps;

  void Warn(Code code, std::string message, std::vector<int> ranks = {}) {
    warnings.push_back({code, Severity::kWarning, std::move(message), std::move(ranks)});
  }
};

}  // namespace ncclspy
