#pragma once

#include <cstdint>
#include <string>

namespace ncclspy {

// How many processes the kernel has killed for memory in the cgroup of `pid`, ever. `root` is
// prefixed to every path.
uint64_t CgroupOomKills(int pid, const std::string& root = "");

}  // namespace ncclspy
