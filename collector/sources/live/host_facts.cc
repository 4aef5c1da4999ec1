#include "collector/sources/live/host_facts.h"

#include <vector>

#include "absl/strings/str_split.h"
#include "collector/base/files.h"
#include "collector/sources/live/procfs.h"

namespace ncclspy {

uint64_t CgroupOomKills(int pid, const std::string& root) {
  const std::string groups = ReadKernelText(root + ProcPath(pid, "cgroup"));
  for (const auto line : absl::StrSplit(groups, '\n')) {
    const std::vector<std::string> fields = absl::StrSplit(line, absl::MaxSplits(':', 2));
    if (fields.size() < 3 || (!fields[1].empty() && fields[1] != "memory")) continue;
    const bool unified = fields[1].empty();
    const std::string mount = root + (unified ? "/sys/fs/cgroup" : "/sys/fs/cgroup/memory");
    // The controller may be enabled only higher up, and a container sees its own group at the top.
    for (std::string group = fields[2];; group = Path(group).parent_path()) {
      const std::string file =
          Path(mount + group) / (unified ? "memory.events" : "memory.oom_control");
      if (const auto kills = NumberAfter(ReadKernelText(file), "oom_kill ")) return *kills;
      if (!Path(group).has_relative_path()) break;
    }
  }
  return 0;
}

}  // namespace ncclspy
