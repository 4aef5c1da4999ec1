#pragma once

#include <cstddef>
#include <vector>

#include "collector/analysis/slowdown/step_table.h"

namespace ncclspy {

// The rows of each pipeline stage, by their lowest rank. A job without a pipeline is one stage.
using Stages = std::vector<std::vector<size_t>>;

Stages FindStages(const Job& job, const StepTable& table);

}  // namespace ncclspy
