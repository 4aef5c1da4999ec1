#pragma once

#include <optional>

#include "collector/analysis/notes.h"
#include "collector/model/job.h"
#include "collector/model/slowdown.h"

namespace ncclspy {

// The pattern by which the job loses the most time. Each pattern that holds gets a warning.
std::optional<Slowdown> FindSlowdown(const Job& job, Notes& notes);

}  // namespace ncclspy
