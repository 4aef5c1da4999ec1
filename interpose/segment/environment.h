#pragma once

#include <cstdint>

#include "interpose/segment/slots.h"

namespace ncclspy::preload {

// Copies the allow-listed variables. The rest of the environment may hold secrets.
void WriteEnvironment(Table<char> section);

// Adds the NCCL_* variables that have been set or changed since.
void UpdateNcclSettings(Table<char> section);

// A hash of the variables that name this launch of the job; 0 when none is set.
uint64_t LaunchKey();

}  // namespace ncclspy::preload
