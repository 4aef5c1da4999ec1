#pragma once

#include <string>

#include "collector/analysis/explain/contrast.h"

namespace ncclspy {

// Names the FSDP2 module of each side's call.
void NameModules(const Job& job, Verdict& verdict);

// Where one side ran a module that the other did not, makes that the summary and returns its name.
// Else returns nothing.
std::string TellModule(const Job& job, const Contrast& contrast, Verdict& verdict);

// Whether the call at `index` is for a module that has had its turn since the last backward pass.
bool GathersModuleAgain(const Job& job, const Member& member, uint64_t index);

}  // namespace ncclspy
