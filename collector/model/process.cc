#include "collector/model/process.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "collector/model/names.h"

namespace ncclspy {

bool Failed(const Process& process) { return process.ended() && !EndedCleanly(process); }

bool EndedCleanly(const Process& process) {
  return process.liveness == Liveness::kExited && process.exit_status.value_or(0) == 0;
}

bool ExitedWithError(const Process& process) {
  return process.has(Facet::kHeartbeat) && process.liveness == Liveness::kExited && Failed(process);
}

std::string Describe(const PythonException& exception) {
  const std::string first_line = exception.message.substr(0, exception.message.find('\n'));
  return absl::StrCat(exception.type, first_line.empty() ? "" : ": ", first_line);
}

const char* Name(Backend backend) { return NameFrom({"NCCL", "Gloo", "the store"}, backend); }

bool ShareClock(const Process& a, const Process& b) {
  return !a.clock.empty() && a.clock == b.clock;
}

const NcclError* LossOfPeer(const Process& process, Nanos since) {
  constexpr int kRemoteError = 6;
  const auto loss = std::ranges::find_if(process.errors, [&](const NcclError& error) {
    return error.result == kRemoteError && error.time >= since;
  });
  return loss == process.errors.end() ? nullptr : &*loss;
}

void SetSource(Process& process, Source source) {
  process.source = source;
  process.facets = Facets(source);
  for (Membership& membership : process.memberships) membership.facets = process.facets;
}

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

const std::string& HostForNccl(const Process& process) {
  for (const auto& [name, value] : process.settings) {
    if (name == "NCCL_HOSTID") return value;
  }
  return process.host;
}

bool HasFixedIds(const Process& process) { return !SettingOf(process, "NCCL_COMM_ID").empty(); }

}  // namespace ncclspy
