#pragma once

#include <string>

#include "collector/analysis/slowdown/loss.h"
#include "collector/analysis/slowdown/stages.h"

namespace ncclspy {

Slowdown DescribeLoss(const Job& job, const StepTable& table, const Stages& stages,
                      const std::vector<Period>& periods, const Loss& loss);

// "Rank 5 spends 130 ms between train.py:40 and train.py:44 where the others spend 100 ms", for a
// slow rank or stage.
std::string DescribeExtraWork(const StepTable& table, const Loss& loss);

}  // namespace ncclspy
