#include "collector/sources/live/host_facts.h"

#include <sys/klog.h>

#include <algorithm>
#include <cstdlib>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "collector/base/files.h"
#include "collector/sources/live/procfs.h"

namespace ncclspy {
namespace {

std::vector<std::string> EntriesOrNone(const std::string& folder) {
  return ListFolder(folder).value_or(std::vector<std::string>{});
}

bool IsAnotherProgramsFault(const std::string& message, const std::set<uint64_t>& own_pids) {
  const auto number_after = [&](std::string_view key) -> uint64_t {
    const size_t at = message.find(key);
    return at == message.npos ? 0 : std::strtoull(message.c_str() + at + key.size(), nullptr, 10);
  };
  const uint64_t xid = number_after("): ");
  const uint64_t pid = number_after("pid=");
  return (xid == 13 || xid == 31 || xid == 43) && pid != 0 && !own_pids.empty() &&
         !own_pids.contains(pid);
}

}  // namespace

uint64_t CgroupOomKills(int pid, const std::string& root) {
  const std::string groups = ReadKernelText(root + ProcPath(pid, "cgroup"));
  for (const auto line : absl::StrSplit(groups, '\n')) {
    const std::vector<std::string> fields = absl::StrSplit(line, absl::MaxSplits(':', 2));
    if (fields.size() < 3 || (!fields[1].empty() && fields[1] != "memory")) continue;
    const bool unified = fields[1].empty();
    const std::string mount = root + (unified ? "/sys/fs/cgroup" : "/sys/fs/cgroup/memory");
    // The controller may be enabled only higher up, and a container sees its own group at the top.
    for (std::string group = fields[2];; group = ParentFolder(group)) {
      const std::string file =
          JoinPath(mount + group, unified ? "memory.events" : "memory.oom_control");
      if (const auto kills = NumberAfter(ReadKernelText(file), "oom_kill ")) return *kills;
      if (group.size() <= 1) break;
    }
  }
  return 0;
}

std::string ReadKernelLog() {
  constexpr int kReadAll = 3, kBufferSize = 10;  // Actions of syslog(2); neither consumes the log.
  std::string log(std::max(klogctl(kBufferSize, nullptr, 0), 0), '\0');
  log.resize(std::max(klogctl(kReadAll, log.data(), static_cast<int>(log.size())), 0));
  return log;
}

std::vector<Event> XidEvents(const std::string& kernel_log, double since,
                             const std::set<uint64_t>& own_pids) {
  std::vector<Event> events;
  for (const auto piece : absl::StrSplit(kernel_log, '\n')) {
    const size_t message = piece.find("NVRM: Xid (");
    if (message == piece.npos) continue;
    const std::string line(piece);
    const size_t time = line.find('[');
    if (time > message || std::strtod(line.c_str() + time + 1, nullptr) < since) continue;
    if (IsAnotherProgramsFault(line.substr(message), own_pids)) continue;
    // One GPU repeats an Xid with varying details, which follow the first comma.
    const std::string kind = line.substr(message, line.find(',', message) - message) + ",";
    const auto earlier =
        std::ranges::find_if(events, [&](const Event& e) { return e.text.starts_with(kind); });
    if (earlier != events.end()) {
      ++earlier->repeats;
    } else {
      events.push_back(
          {.code = Code::kGpuXid, .severity = Severity::kWarning, .text = line.substr(message)});
    }
  }
  return events;
}

std::vector<Event> InactivePortEvents(const std::string& root) {
  std::vector<Event> events;
  for (const std::string& device : EntriesOrNone(root + "/sys/class/infiniband")) {
    for (const std::string& port : EntriesOrNone(device + "/ports")) {
      const std::string state = ReadKernelText(port + "/state");  // Such as "4: ACTIVE".
      const auto sent = NumberAfter(ReadKernelText(port + "/counters/port_xmit_data"), "");
      if (state.empty() || state.find("ACTIVE") != state.npos || sent == 0) continue;
      events.push_back({.code = Code::kIbPortDown,
                        .severity = Severity::kWarning,
                        .text = absl::StrCat("port ", port.substr(port.rfind('/') + 1), " of ",
                                             device.substr(device.rfind('/') + 1), " is ",
                                             state.substr(state.find(' ') + 1))});
    }
  }
  return events;
}

}  // namespace ncclspy
