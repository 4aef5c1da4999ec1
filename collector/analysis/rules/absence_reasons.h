#pragma once

#include "collector/analysis/wait_graph/roots.h"

namespace ncclspy {

// Gives a verdict that already names its culprits the kind, code and words that fit this root:
// what it has not done, and what it did in its place.
void ExplainAbsence(const ReplayedJob& replayed, int rank_index, const Root& root,
                    Verdict& verdict);

}  // namespace ncclspy
