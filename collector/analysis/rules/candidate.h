#pragma once

#include <string>
#include <vector>

#include "collector/model/diagnosis.h"

namespace ncclspy {

// A verdict that one rule proposes. Diagnose picks the earliest; the others become findings.
using Candidate = Verdict;

inline Finding Warning(std::string code, std::string message, std::vector<int> ranks = {}) {
  return {std::move(code), Severity::kWarning, std::move(message), std::move(ranks)};
}

}  // namespace ncclspy
