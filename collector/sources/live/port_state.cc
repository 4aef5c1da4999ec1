#include "collector/sources/live/port_state.h"

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "collector/base/files.h"
#include "collector/model/names.h"
#include "collector/model/wording.h"
#include "collector/sources/live/procfs.h"

namespace ncclspy {
namespace {

struct PortCounter {
  const char* folder;
  const char* name;
  uint64_t limit = UINT64_MAX;  // Where it stops counting.
  bool is_routine = false;      // It also rises on a sound fabric that is busy.
};

// Not port_xmit_wait, which counts congestion.
constexpr PortCounter kPortCounters[] = {
    {"counters", "link_downed", UINT8_MAX},
    {"counters", "link_error_recovery", UINT8_MAX},
    {"counters", "symbol_error", UINT16_MAX},
    {"counters", "port_rcv_errors", UINT16_MAX},
    {"hw_counters", "req_transport_retries_exceeded"},
    {"hw_counters", "req_cqe_error"},
    {"hw_counters", "local_ack_timeout_err"},
    {"counters", "port_xmit_discards", UINT16_MAX, true},
    {"hw_counters", "packet_seq_err", UINT64_MAX, true},
    {"hw_counters", "out_of_sequence", UINT64_MAX, true},
};

constexpr uint64_t kPortActive = 4;  // ACTIVE_DEFER follows it.

std::vector<std::string> EntriesOrNone(const std::string& folder) {
  return ListFolder(folder).value_or(std::vector<std::string>{});
}

void ReportPort(const std::string& adapter, const std::string& port,
                const DeviceProbe::Report& report) {
  const std::string device = absl::StrCat("port ", Path(port).filename().string(), " of ",
                                          Path(adapter).filename().string());
  const auto report_file = [&](const char* folder, const char* name) {
    // A state reads "4: ACTIVE", and a counter may read "N/A (no PMA)".
    const std::string text = ReadKernelText(absl::StrCat(port, "/", folder, "/", name));
    if (uint64_t value = 0; absl::SimpleAtoi(text.substr(0, text.find(':')), &value))
      report(device, name, value);
  };
  report_file(".", "state");
  report_file("counters", "port_xmit_data");
  for (const PortCounter& counter : kPortCounters) report_file(counter.folder, counter.name);
}

// Empty if it is not known to have risen.
std::string DescribeRise(const PortCounter& counter, uint64_t before, uint64_t now) {
  if (now == before || now == 0) return "";
  // One that fell was cleared, or wrapped, in between.
  const bool is_minimum = now < before || now == counter.limit;
  return absl::StrCat(counter.name, " by ", is_minimum ? "at least " : "",
                      FormatCount(now < before ? now : now - before));
}

}  // namespace

DeviceReadings ReadPorts(Nanos timeout, const std::string& root) {
  const std::vector<std::string> adapters = EntriesOrNone(root + "/sys/class/infiniband");
  if (adapters.empty()) return {};
  static DeviceProbe probe;
  return probe.Read(timeout, [&](const DeviceProbe::Report& report) {
    for (const std::string& adapter : adapters) {
      for (const std::string& port : EntriesOrNone(adapter + "/ports"))
        ReportPort(adapter, port, report);
    }
  });
}

std::vector<Event> InactivePortEvents(const DeviceReadings& at_start, const DeviceReadings& now) {
  std::vector<Event> events;
  const auto warn = [&](Code code, const std::string& text) {
    events.push_back({.code = code, .severity = Severity::kWarning, .text = text});
  };
  for (const auto& [port, values] : now.devices) {
    const uint64_t state = now.Find(port, "state").value_or(kPortActive);
    const std::optional<uint64_t> earlier = at_start.Find(port, "state");
    if (state >= kPortActive || now.Find(port, "port_xmit_data") == 0 ||
        earlier.value_or(kPortActive) < kPortActive)
      continue;
    warn(Code::kIbPortDown,
         absl::StrCat(port, " is ", NameFrom({"NOP", "DOWN", "INIT", "ARMED"}, state),
                      earlier ? ", and was active when the job began" : ""));
  }
  if (now.timed_out)
    warn(Code::kDriverTimeout,
         "the InfiniBand ports could not be read in time, so an adapter may be hung");
  return events;
}

std::vector<Event> PortErrorEvents(const DeviceReadings& before, const DeviceReadings& now) {
  std::vector<Event> events;
  for (const auto& [port, values] : now.devices) {
    std::vector<std::string> rises, full;
    Severity severity = Severity::kInfo;
    for (const PortCounter& counter : kPortCounters) {
      const auto first = before.Find(port, counter.name), last = now.Find(port, counter.name);
      if (!first || !last) continue;
      if (std::string rise = DescribeRise(counter, *first, *last); !rise.empty()) {
        rises.push_back(std::move(rise));
        if (!counter.is_routine) severity = Severity::kWarning;
      } else if (*last == counter.limit) {
        full.emplace_back(counter.name);
      }
    }
    if (!rises.empty()) {
      events.push_back({.code = Code::kIbErrorsRose,
                        .severity = severity,
                        .text = absl::StrCat("counters of ", port, " rose within ",
                                             FormatDuration(now.time - before.time), ": ",
                                             absl::StrJoin(rises, ", "))});
    }
    if (!full.empty()) {
      events.push_back({.code = Code::kIbErrorsRose,
                        .text = absl::StrCat("counters of ", port,
                                             " were already full, and cannot show new errors: ",
                                             absl::StrJoin(full, ", "))});
    }
  }
  return events;
}

}  // namespace ncclspy
