#pragma once

#include <optional>

#include "collector/analysis/slowdown/loss.h"
#include "collector/analysis/slowdown/stages.h"

// A rank's work leaves out its waits on every communicator. So the rank with the most work is where
// a chain of waits ends, and one that is late only because it waited elsewhere has no more than
// the rest.
namespace ncclspy {

// A rank whose data loader stalls may be slow in only most steps.
enum class Steadiness : uint8_t { kNearlyEveryStep, kMostSteps };

// Ranks that steadily work longer than the others of their stage.
std::optional<Loss> FindSlowRanks(const StepSpan& span, const Stages& stages,
                                  Steadiness steadiness);

// Stages whose typical rank steadily works longer than that of the other stages.
std::optional<Loss> FindSlowStages(const StepSpan& span, const Stages& stages);

// In each step some rank works longer than it usually does. `work` is the measure.
std::optional<Loss> FindUnevenWork(const StepSpan& span, const Stages& stages,
                                   Nanos StepTimes::* work);

// The share of the step that would be saved if slow stages' extra work were spread over all stages.
double LostToImbalance(const StepSpan& span, const Stages& stages, const Loss& loss);

}  // namespace ncclspy
