#pragma once

#include <vector>

#include "collector/analysis/notes.h"
#include "collector/model/diagnosis.h"
#include "collector/model/job.h"

// What the times of matched calls show.
namespace ncclspy {

// Per process, what to add to its instants so that hosts line up on matched calls.
std::vector<Nanos> AlignClocks(const Job& job);

// Warns of ranks that steadily reach a collective last among those on their host.
void WarnOfStragglers(const Job& job, Notes& notes);

}  // namespace ncclspy
