#include "collector/model/transport.h"

#include <algorithm>

namespace ncclspy {

bool Transport::has_running_kernel() const {
  return std::ranges::any_of(kernels, &KernelCount::is_running);
}

uint64_t Transport::latest_started() const {
  uint64_t latest = 0;
  for (const KernelCount& kernel : kernels) latest = std::max(latest, kernel.collective);
  return latest;
}

Nanos Transport::last_move() const {
  Nanos last = 0;
  for (const LinkEnd& end : sends) last = std::max(last, end.moved);
  for (const LinkEnd& end : receives) last = std::max(last, end.moved);
  for (const KernelCount& kernel : kernels) last = std::max(last, kernel.moved);
  return last;
}

}  // namespace ncclspy
