#pragma once

#include "collector/sources/flight_recorder/dump.h"

namespace ncclspy::flight_recorder {

// Replaces `entries` with `settled`, and sets `coverage` and `is_hooked`.
void SettleEntries(Dump& dump);

}  // namespace ncclspy::flight_recorder
