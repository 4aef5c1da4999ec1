#pragma once

#include <algorithm>
#include <optional>
#include <vector>

#include "collector/model/diagnosis.h"

namespace ncclspy {

// What one side was doing where the verdict finds it.
struct SideState {
  // When one of its ranks made the call, or else when it was last seen. 0 if that is not known.
  struct Moment {
    const Member* member = nullptr;  // Null without a call.
    const Process* process = nullptr;
    Nanos time = 0;
  };

  std::vector<int> ranks;
  std::optional<CallView> call;             // At the divergence, or else the one that it waits in.
  std::vector<Moment> moments;              // Of those of its RanksToAsk that were seen.
  std::optional<uint32_t> backward_passes;  // Begun by then, where all of those agree.

  const Stack* stack() const { return call ? call->stack.get() : nullptr; }
  bool is_in_backward() const { return stack() != nullptr && IsInBackwardPass(*stack()); }
  bool is_in_forward() const {
    return stack() != nullptr && !is_in_backward() && !stack()->python_is_earlier &&
           std::ranges::any_of(stack()->python, IsModuleCall);
  }
};

// The side that diverged, and the largest of the others. Either may have no ranks. Where nobody is
// blamed, they are simply two sides.
struct Contrast {
  SideState odd;
  SideState rest;
};

// Those of a side's ranks that must agree on its step and its module: all, or 1,024 from across it.
std::vector<int> RanksToAsk(const std::vector<int>& side);

Contrast ContrastSides(const Job& job, const Verdict& verdict);

}  // namespace ncclspy
