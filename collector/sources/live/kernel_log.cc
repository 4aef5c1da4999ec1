#include "collector/sources/live/kernel_log.h"

#include <sys/klog.h>

#include <algorithm>
#include <cstdlib>
#include <map>
#include <tuple>

#include "absl/strings/str_split.h"
#include "collector/model/xid.h"

namespace ncclspy {
namespace {

bool NamesAnotherProcess(const std::string& message, const std::set<uint64_t>& own_pids) {
  const size_t at = message.find("pid=");
  const uint64_t pid = at == message.npos ? 0 : std::strtoull(&message[at + 4], nullptr, 10);
  return pid != 0 && !own_pids.empty() && !own_pids.contains(pid);
}

}  // namespace

std::string ReadKernelLog() {
  constexpr int kReadAll = 3, kBufferSize = 10;  // Actions of syslog(2); neither consumes the log.
  std::string log(std::max(klogctl(kBufferSize, nullptr, 0), 0), '\0');
  log.resize(std::max(klogctl(kReadAll, log.data(), static_cast<int>(log.size())), 0));
  return log;
}

std::vector<Event> XidEvents(const std::string& kernel_log, double since,
                             const std::set<uint64_t>& own_pids) {
  std::vector<Event> events;
  // One device repeats an Xid with varying details.
  std::map<std::tuple<std::optional<uint64_t>, uint64_t, Xid::Meaning>, size_t> positions;
  for (const auto piece : absl::StrSplit(kernel_log, '\n')) {
    const std::string line(piece);
    const std::optional<Xid> xid = ParseXid(line);
    if (!xid) continue;
    const size_t message = line.find(xid->is_of_switch ? "SXid (" : "NVRM: Xid (");
    const size_t time = line.find('[');
    if (time > message || std::strtod(line.c_str() + time + 1, nullptr) < since) continue;
    if (xid->meaning == Xid::kProgram && NamesAnotherProcess(line, own_pids)) continue;
    const auto [known, is_new] =
        positions.try_emplace({xid->pci_slot, xid->number, xid->meaning}, events.size());
    if (!is_new) {
      ++events[known->second].repeats;
      continue;
    }
    events.push_back(
        {.code = xid->is_of_switch ? Code::kNvswitchXid : Code::kGpuXid,
         .severity = xid->meaning == Xid::kHarmless ? Severity::kInfo : Severity::kWarning,
         .text = line.substr(message)});
  }
  return events;
}

}  // namespace ncclspy
