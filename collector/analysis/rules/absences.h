#pragma once

#include <optional>
#include <vector>

#include "collector/analysis/rules/candidate.h"
#include "collector/analysis/wait_graph/roots.h"

namespace ncclspy {

struct Absences {
  std::optional<Candidate> cause;
  std::optional<Candidate> behind_unseen;  // Absent ranks that may be waiting for ranks not seen.
  LongestWait longest;
};

// Blames the roots of the wait-for graph: ranks that others wait for, and that wait for nobody.
Absences FindAbsences(const ReplayedJob& replayed, std::vector<Finding>& warnings);

}  // namespace ncclspy
