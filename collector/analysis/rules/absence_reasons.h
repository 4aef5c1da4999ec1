#pragma once

#include "collector/analysis/wait_graph/roots.h"

namespace ncclspy {

// The call that the rank made in place of the one that others wait in, and NCCL never launched: the
// first of a group that has no end, or one that it captured while the others ran theirs.
const Call* UnlaunchedCall(const ReplayedJob& replayed, int rank_index, const BlockedCall& blocked);

// Gives a verdict that already names its culprits the kind, code and words that fit this root:
// what it has not done, and what it did in its place.
void ExplainAbsence(const ReplayedJob& replayed, int rank_index, const Root& root,
                    Verdict& verdict);

}  // namespace ncclspy
