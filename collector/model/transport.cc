#include "collector/model/transport.h"

#include <algorithm>

namespace ncclspy {
namespace {

uint64_t LatestToStart(const std::vector<KernelCount>& kernels, bool of_transfers) {
  uint64_t latest = 0;
  for (const KernelCount& kernel : kernels) {
    if (IsTransfer(kernel.pattern) == of_transfers) latest = std::max(latest, kernel.operation);
  }
  return latest;
}

}  // namespace

bool Transport::has_running_kernel() const {
  return std::ranges::any_of(kernels, &KernelCount::is_running);
}

uint64_t Transport::latest_collective() const { return LatestToStart(kernels, false); }
uint64_t Transport::latest_transfer() const { return LatestToStart(kernels, true); }

Nanos Transport::last_move() const {
  Nanos last = 0;
  for (const LinkEnd& end : sends) last = std::max(last, end.moved);
  for (const LinkEnd& end : receives) last = std::max(last, end.moved);
  for (const KernelCount& kernel : kernels) last = std::max(last, kernel.moved);
  return last;
}

}  // namespace ncclspy
