#include "collector/analysis/explain/device_reports.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "collector/model/wording.h"
#include "collector/model/xid.h"

namespace ncclspy {
namespace {

bool IsAboutOneGpu(const Event& report) {
  return report.code == Code::kGpuXid || report.code == Code::kGpuLost ||
         report.code == Code::kGpuNeedsReset || report.code == Code::kGpuEcc ||
         report.code == Code::kGpuEccHistory;
}

const char* DescribeMeaning(const Xid& xid) {
  switch (xid.meaning) {
    case Xid::kHarmless:
      return "a harmless error";
    case Xid::kProgram:
      return "what is usually a program's fault";
    case Xid::kHardware:
      return "a fault of the device";
    case Xid::kUnclear:
      break;
  }
  return "an error";
}

}  // namespace

bool IsDeviceReport(const Event& event) {
  return event.file.empty() && event.role == Role::kNote &&
         (IsAboutOneGpu(event) || event.code == Code::kNvswitchXid ||
          event.code == Code::kDriverTimeout || event.code == Code::kIbPortDown ||
          event.code == Code::kIbErrorsRose);
}

std::vector<int> RanksOnGpu(const Job& job, const Event& report) {
  if (!IsAboutOneGpu(report)) return {};
  const std::optional<uint64_t> slot = ParseXid(report.text).value_or(Xid()).pci_slot;
  const auto is_named = [&](const Gpu& gpu) {
    return slot ? slot == PciSlot(gpu.pci_address)
                : !gpu.uuid.empty() && report.text.find(gpu.uuid) != std::string::npos;
  };
  std::vector<int> ranks;
  for (size_t p = 0; p < job.processes.size(); ++p) {
    const Process& process = job.processes[p];
    if (process.host != report.host) continue;
    for (size_t m = 0; m < job.seats[p].size(); ++m) {
      if (job.seats[p][m].rank >= 0 && is_named(process.memberships[m].gpu))
        ranks.push_back(job.seats[p][m].rank);
    }
  }
  return Ascending(std::move(ranks));
}

bool ConcernsJob(const Job& job, const Event& report) {
  return report.severity != Severity::kInfo &&
         (!IsAboutOneGpu(report) || !RanksOnGpu(job, report).empty());
}

bool ShowsBrokenDevice(const Event& report) {
  if (const std::optional<Xid> xid = ParseXid(report.text)) return xid->meaning == Xid::kHardware;
  return report.code == Code::kGpuLost || report.code == Code::kGpuNeedsReset ||
         report.code == Code::kGpuEcc || report.code == Code::kIbPortDown;
}

std::string DescribeDeviceReport(const Job& job, const Event& report) {
  std::string place = "on " + (report.host.empty() ? "its host" : report.host);
  if (IsAboutOneGpu(report)) {
    const std::vector<int> ranks = RanksOnGpu(job, report);
    place += ranks.empty() ? ", for a GPU that the job is not known to use"
                           : ", for the GPU of " + FormatRanks(ranks);
  }
  const std::optional<Xid> xid = ParseXid(report.text);
  if (!xid) return absl::StrCat(place, ", ", report.text);
  return absl::StrCat(place, ", the driver logged ", DescribeMeaning(*xid), ": \"", report.text,
                      "\"");
}

}  // namespace ncclspy
