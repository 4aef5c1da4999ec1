#pragma once

#include <cstddef>
#include <vector>

#include "collector/analysis/slowdown/step_table.h"

namespace ncclspy {

// A job without a pipeline is one stage.
struct Stages {
  std::vector<std::vector<size_t>> rows;  // Of each stage, by their lowest rank.
  // While a pipeline fills and drains, each stage idles for this share of a stage's work:
  // (stages - 1) / microbatches. 0 where that is not known.
  double bubble = 0;
};

Stages FindStages(const Job& job, const StepTable& table);

}  // namespace ncclspy
