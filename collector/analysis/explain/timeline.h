#pragma once

#include <optional>
#include <vector>

#include "collector/model/diagnosis.h"

namespace ncclspy {

// The calls around the verdict's first divergence, or else the latest of the busiest communicator.
std::optional<Timeline> DrawTimeline(const Job& job, const Verdict& verdict,
                                     const std::vector<Nanos>& offsets);

}  // namespace ncclspy
