#pragma once

#include <string_view>

#include "collector/analysis/explain/contrast.h"

// What the sides' counts and calls show, whatever the framework. Each pattern is the name of an
// entry in model/advice.h, or empty.
namespace ncclspy {

std::string_view PatternOfSides(const Job& job, const Contrast& contrast, const Verdict& verdict);
std::string_view PatternOfCycle(const Job& job, const Verdict& verdict);

// Whether `side` is at a line that is new to it, and that `others` have never called from.
bool IsAloneAtLine(const SideState& side, const SideState& others);

// Whether `others` are in the midst of a loop that `side` may have left too soon. A call that one
// rank makes under a test, and one that it merely gets to first, look the same.
bool MayHaveLeftLoop(const SideState& side, const SideState& others);

}  // namespace ncclspy
