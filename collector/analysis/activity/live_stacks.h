#pragma once

#include <string>
#include <vector>

#include "collector/analysis/activity/activity.h"

namespace ncclspy {

// Ranks whose main threads are at the same lines.
struct StackFold {
  std::vector<int> ranks;
  const Stack* stack = nullptr;
  Occupation occupation = Occupation::kOther;
  bool is_computing = false;  // One of them keeps a core busy.
};

// The largest first. Ranks whose stacks were not read are left out.
std::vector<StackFold> FoldLiveStacks(const Context& context);

// "Ranks 0, 2 are at train.py:14 main; rank 1 is at train.py:12 load." Empty without folds.
std::string DescribeFolds(const std::vector<StackFold>& folds);

}  // namespace ncclspy
