#pragma once

#include <cstdint>
#include <set>
#include <string>
#include <vector>

#include "collector/model/event.h"

namespace ncclspy {

// The kernel's log, as `dmesg --raw` prints it. Empty where it may not be read.
std::string ReadKernelLog();

// The NVIDIA driver's Xid and SXid messages from `since` seconds after boot on. Faults of a program
// are left out if they name a process other than `own_pids`, unless that is empty.
std::vector<Event> XidEvents(const std::string& kernel_log, double since,
                             const std::set<uint64_t>& own_pids);

}  // namespace ncclspy
