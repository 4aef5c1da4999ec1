#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "collector/operate/doctor/check.h"

namespace ncclspy {

// Whether this machine, as this shell sees it, suits NCCL and ncclspy.
Checks CheckHost();

// `type` is statfs's f_type for the segment folder.
Check CheckFileSystem(const std::string& folder, uint32_t type);
Check CheckSharedMemory(uint64_t free_bytes);
// `limit` is in bytes, or UINT64_MAX for none.
Check CheckMemlock(uint64_t limit, bool has_rdma);
// `setting` is NCCL_SOCKET_IFNAME; `interfaces` are those that are up and have an address.
Check CheckInterfaces(const std::string& setting, const std::vector<std::string>& interfaces);

}  // namespace ncclspy
