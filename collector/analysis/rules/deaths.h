#pragma once

#include <optional>
#include <vector>

#include "collector/analysis/rules/candidate.h"
#include "collector/analysis/wait_graph/replayed_job.h"

namespace ncclspy {

// Ranks that died first, without having been kept waiting. Where that may only be the order in
// which a hung job was killed, it is a warning.
std::optional<Candidate> FindCrash(const ReplayedJob& replayed, std::vector<Finding>& warnings);

// Ranks that exited with an error, of which none stands out.
std::optional<Candidate> FindCommonFailure(const ReplayedJob& replayed);

}  // namespace ncclspy
