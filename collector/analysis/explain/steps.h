#pragma once

#include "collector/analysis/explain/contrast.h"

namespace ncclspy {

// The training step of the ranks that did not diverge, or else of those that did. Empty if it is
// not sure.
std::optional<Step> FindStep(const Job& job, const Contrast& contrast, const Verdict& verdict);

// Puts the verdict's step into words, with the odd side's where that differs and how they were
// counted, and likewise the sides' counts of backward passes where those differ.
void TellStep(const Job& job, const Contrast& contrast, Verdict& verdict);

// How many more passes the odd side had begun than the rest, or 0. Empty if that is not known, or
// if they are too far apart to have the same role.
std::optional<int64_t> LeadInPasses(const Contrast& contrast);

}  // namespace ncclspy
