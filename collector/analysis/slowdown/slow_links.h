#pragma once

#include <optional>
#include <vector>

#include "collector/analysis/slowdown/loss.h"

namespace ncclspy {

// Time that even the rank which waits least spends in NCCL, and that earlier steps, like
// communicators or other links show to be too long. It takes GPU times of every rank.
std::optional<Loss> FindSlowLink(const Job& job, const StepSpan& span,
                                 const std::vector<Period>& periods);

}  // namespace ncclspy
