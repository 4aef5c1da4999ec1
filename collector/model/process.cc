#include "collector/model/process.h"

#include "absl/strings/str_cat.h"

namespace ncclspy {

// FNV-1a. Snapshots store keys, so this may never change.
uint64_t KeyOf(const Process& process) {
  uint64_t key = 0xcbf29ce484222325;
  for (const unsigned char byte :
       absl::StrCat(process.host, "/", process.clock, "/", process.pid_namespace, "/", process.pid,
                    "/", process.start_ticks)) {
    key = (key ^ byte) * 0x100000001b3;
  }
  return key | 1;
}

std::string SettingOf(const Process& process, std::string_view name) {
  for (const auto& [variable, value] : process.settings) {
    if (variable == name) return value;
  }
  return "";
}

bool HasFixedIds(const Process& process) { return !SettingOf(process, "NCCL_COMM_ID").empty(); }

}  // namespace ncclspy
