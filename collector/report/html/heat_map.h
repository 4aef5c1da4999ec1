#pragma once

#include "collector/model/diagnosis.h"
#include "collector/report/json_writer.h"

namespace ncclspy {

// "heatMap": each rank's work per step over the whole run, if two ranks' waits were seen.
void WriteHeatMap(JsonWriter& json, const DiagnosedJob& diagnosed);

}  // namespace ncclspy
