// Finds and loads the process's profiler plugin.
#pragma once

#include <memory>

#include "tools/sim/nccl/profiler_abi.h"

namespace ncclspy::sim {

struct Plugin {
  std::shared_ptr<void> library;
  int version;
  const abi::Table* table;
};

// Null if there is none, or if it is older than version 4. The library is closed with the last
// reference. A search that failed is not repeated.
std::shared_ptr<const Plugin> LoadPlugin();

}  // namespace ncclspy::sim
