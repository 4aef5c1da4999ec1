#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "collector/model/time.h"

namespace ncclspy {

// One call of backward() or autograd.grad().
struct BackwardPass {
  uint32_t number = 0;        // From 1.
  uint32_t steps_before = 0;  // Optimizer steps.
  Nanos began = 0;
  Nanos stepped = 0;  // When an optimizer step followed it; 0 if none did.
};

// FSDP2 was about to communicate for a module.
struct ModuleTurn {
  Nanos began = 0;
  uint32_t name = 0;   // Into Training::module_names.
  uint8_t thread = 0;  // As in Call.
};

// The latest of what a process's PyTorch did between its calls, oldest first.
struct Training {
  std::vector<BackwardPass> passes;
  std::vector<ModuleTurn> module_turns;
  std::vector<std::string> module_names;
};

// The latest pass that had begun by then, which has the number 0 before the first. Empty where the
// records do not tell.
std::optional<BackwardPass> LatestPassAt(const Training& training, Nanos time);

// The module whose turn it was on that thread; empty where the records do not tell.
std::string ModuleAt(const Training& training, uint8_t thread, Nanos time);

}  // namespace ncclspy
