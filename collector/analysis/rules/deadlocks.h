#pragma once

#include <optional>
#include <vector>

#include "collector/analysis/rules/candidate.h"
#include "collector/analysis/wait_graph/replayed_job.h"

namespace ncclspy {

// A cycle of waits whose members have all stopped. Where operations are known to be `stalled`, a
// cycle that concurrent streams might have got past counts too.
std::optional<Candidate> FindDeadlock(const ReplayedJob& replayed, bool stalled);

// Where nothing tells what a GPU has finished, ranks in such a cycle look `absent`. It is the
// better reading if it came up just once, just before they stopped, and one rank clearly strayed
// into it.
std::optional<Candidate> FindHiddenDeadlock(const ReplayedJob& replayed,
                                            const std::vector<int>& absent);

// Warns of cycles that the job got past, or may have.
std::vector<Finding> FindOrderHazards(const ReplayedJob& replayed);

}  // namespace ncclspy
