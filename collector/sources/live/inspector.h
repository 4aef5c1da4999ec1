#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "collector/model/inspection.h"
#include "collector/sources/live/procfs.h"

namespace ncclspy {

enum class InspectionDepth : uint8_t {
  kBrief,  // Its stacks are kept only if it is waiting for the GPU.
  kOwnStacks,
  kChildrenToo,
};

struct InspectionTarget {
  int pid = 0;
  InspectionDepth depth = InspectionDepth::kChildrenToo;
};

struct InspectionResult {
  Inspection inspection;
  std::vector<std::string> losses;  // As in Process::losses.
};

// Looks at live processes, all within one short window. No signal is sent to any of them.
std::vector<InspectionResult> InspectProcesses(const std::vector<InspectionTarget>& targets,
                                               const ProcessTable& table);

}  // namespace ncclspy
