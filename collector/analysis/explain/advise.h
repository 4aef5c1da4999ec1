#pragma once

#include "collector/analysis/explain/contrast.h"

namespace ncclspy {

// Sets the next step from the catalogue of advice, where the evidence fits one of its entries and
// the rule has not said something more exact.
void Advise(const Job& job, const Contrast& contrast, Verdict& verdict);

}  // namespace ncclspy
