#pragma once

#include <optional>

#include "collector/analysis/rules/candidate.h"
#include "collector/analysis/wait_graph/replayed_job.h"

namespace ncclspy {

// Operations that are known to be unfinished although no seen rank is missing from them: `stalled`,
// or `unknown` where ranks that were not seen take part.
std::optional<Candidate> FindStall(const ReplayedJob& replayed);

}  // namespace ncclspy
