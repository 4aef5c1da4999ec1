#pragma once

#include <vector>

#include "collector/model/membership.h"

namespace ncclspy::accuracy {

// Fills a sequence's histories from all its accepted calls, with the preload's own encoder.
// `most_hashes` is how many of the latest calls the ring holds.
void RecordHistory(const std::vector<Call>& calls, size_t most_departures, size_t most_hashes,
                   Sequence& sequence);

}  // namespace ncclspy::accuracy
