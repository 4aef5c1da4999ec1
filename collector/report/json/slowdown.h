#pragma once

#include "collector/model/slowdown.h"
#include "collector/report/json_writer.h"

namespace ncclspy {

void WriteSlowdownFields(JsonWriter& json, const Slowdown& slowdown);

}  // namespace ncclspy
