#include "collector/sources/live/gpu_state.h"

#include <dlfcn.h>

#include "absl/strings/str_cat.h"
#include "collector/model/wording.h"

namespace ncclspy {
namespace {

// From nvml.h.
constexpr int kNvmlSuccess = 0;
constexpr int kNvmlFunctionNotFound = 13;
constexpr int kNvmlGpuIsLost = 15;
constexpr int kNvmlResetRequired = 16;
constexpr int kNvmlUncorrected = 1;
constexpr int kNvmlVolatile = 0;
constexpr uint32_t kNvmlRecoveryActionField = 230;
constexpr unsigned kNvmlUuidSize = 96;

struct NvmlFieldValue {
  uint32_t field = 0;
  uint32_t scope = 0;
  int64_t timestamp = 0;
  int64_t latency = 0;
  int type = 0;
  int result = 0;
  alignas(8) uint32_t value = 0;  // The start of a union of 8 bytes.
};
static_assert(sizeof(NvmlFieldValue) == 40);

// Lives only in the probe's child, whose exit releases it.
class Nvml {
 public:
  Nvml(const char* library, const DeviceProbe::Report& report)
      : library_(dlopen(library, RTLD_NOW)), report_(report) {}

  bool Start() const { return library_ != nullptr && Call("nvmlInit_v2") == kNvmlSuccess; }

  void ReportGpu(const Gpu& gpu) const {
    void* device = nullptr;
    int result = Call("nvmlDeviceGetHandleByUUID", gpu.uuid.c_str(), &device);
    // The search by UUID fails so if any GPU is lost, and that may be another job's.
    if (result == kNvmlGpuIsLost)
      result = Call("nvmlDeviceGetHandleByPciBusId_v2", gpu.pci_address.c_str(), &device);
    if (Succeeded(gpu.uuid, result)) ReportState(gpu.uuid, device);
  }

  void ReportAll() const {
    unsigned count = 0;
    if (Call("nvmlDeviceGetCount_v2", &count) != kNvmlSuccess) return;
    for (unsigned index = 0; index < count; ++index) {
      void* device = nullptr;
      char uuid[kNvmlUuidSize] = {};
      if (Call("nvmlDeviceGetHandleByIndex_v2", index, &device) == kNvmlSuccess &&
          Call("nvmlDeviceGetUUID", device, uuid, kNvmlUuidSize) == kNvmlSuccess)
        ReportState(uuid, device);
    }
  }

 private:
  template <typename... Arguments>
  int Call(const char* name, Arguments... arguments) const {
    const auto function = reinterpret_cast<int (*)(Arguments...)>(dlsym(library_, name));
    return function != nullptr ? function(arguments...) : kNvmlFunctionNotFound;
  }

  // Other failures, such as "not supported", say nothing of the GPU's health.
  bool Succeeded(const std::string& uuid, int result) const {
    if (result == kNvmlGpuIsLost) report_(uuid, "lost", 1);
    if (result == kNvmlResetRequired) report_(uuid, "reset_required", 1);
    return result == kNvmlSuccess;
  }

  void ReportState(const std::string& uuid, void* device) const {
    NvmlFieldValue action{.field = kNvmlRecoveryActionField};
    if (Succeeded(uuid, Call("nvmlDeviceGetFieldValues", device, 1, &action)) &&
        Succeeded(uuid, action.result))
      report_(uuid, "recovery_action", action.value);
    unsigned long long errors = 0;
    if (Succeeded(uuid, Call("nvmlDeviceGetTotalEccErrors", device, kNvmlUncorrected, kNvmlVolatile,
                             &errors)))
      report_(uuid, "ecc_errors", errors);
    unsigned corrected = 0, uncorrected = 0, pending = 0, failed = 0;
    if (Succeeded(uuid, Call("nvmlDeviceGetRemappedRows", device, &corrected, &uncorrected,
                             &pending, &failed))) {
      report_(uuid, "remapping_pending", pending);
      report_(uuid, "remapping_failed", failed);
    }
  }

  void* library_;
  const DeviceProbe::Report& report_;
};

DeviceReadings AskNvml(const char* library, Nanos timeout,
                       const std::function<void(const Nvml&)>& ask) {
  static DeviceProbe probe;
  return probe.Read(timeout, [&](const DeviceProbe::Report& report) {
    if (const Nvml nvml(library, report); nvml.Start()) ask(nvml);
  });
}

const char* DescribeRecoveryAction(uint64_t action) {
  switch (action) {
    case 2:
      return "needs a reboot of its host";
    case 3:
      return "needs its peer-to-peer traffic stopped";
    case 4:
      return "runs at reduced capacity until it is reset";
    default:
      return "needs a reset";
  }
}

void AddEventsOfGpu(const std::string& uuid, const DeviceReadings& at_start,
                    const DeviceReadings& now, std::vector<Event>& events) {
  const auto value = [&](const char* name) { return now.Find(uuid, name).value_or(0); };
  const auto warn = [&](Code code, const std::string& what) {
    events.push_back({.code = code,
                      .severity = Severity::kWarning,
                      .text = absl::StrCat("NVML says that ", uuid, " ", what)});
  };
  if (value("lost") != 0) return warn(Code::kGpuLost, "is lost");
  if (value("reset_required") != 0 || value("recovery_action") != 0)
    warn(Code::kGpuNeedsReset, DescribeRecoveryAction(value("recovery_action")));

  const auto errors = [](uint64_t count) { return Counted(count, "uncorrected ECC error"); };
  const uint64_t total = value("ecc_errors");
  const std::optional<uint64_t> before = at_start.Find(uuid, "ecc_errors");
  if (total > 0 && !before) {
    warn(Code::kGpuEccHistory,
         "has had " + errors(total) + " since the driver was loaded, perhaps before this job");
  } else if (total > 0 && total != *before) {
    // A count that fell was cleared in between.
    warn(Code::kGpuEcc,
         absl::StrCat("has had ",
                      total < *before ? "at least " + errors(total) : errors(total - *before),
                      " during this job"));
  }
  for (const auto& [name, what] :
       {std::pair("remapping_pending", "has memory rows that the next reset will remap"),
        std::pair("remapping_failed", "has at some time failed to remap a memory row")}) {
    if (value(name) == 0) continue;
    warn(Code::kGpuEccHistory, what);
    if (at_start.Find(uuid, name).value_or(0) != 0) events.back().severity = Severity::kInfo;
  }
}

}  // namespace

DeviceReadings ReadGpus(const std::vector<Gpu>& gpus, Nanos timeout, const char* library) {
  if (gpus.empty()) return {};
  return AskNvml(library, timeout, [&](const Nvml& nvml) {
    for (const Gpu& gpu : gpus) nvml.ReportGpu(gpu);
  });
}

DeviceReadings ReadAllGpus(Nanos timeout, const char* library) {
  return AskNvml(library, timeout, &Nvml::ReportAll);
}

std::vector<Event> GpuEvents(const std::vector<Gpu>& gpus, const DeviceReadings& at_start,
                             const DeviceReadings& now) {
  std::vector<Event> events;
  for (const Gpu& gpu : gpus) AddEventsOfGpu(gpu.uuid, at_start, now, events);
  if (now.timed_out && !gpus.empty()) {
    events.push_back({.code = Code::kDriverTimeout,
                      .severity = Severity::kWarning,
                      .text = "NVML did not answer in time, so the GPU driver may be hung"});
  }
  return events;
}

}  // namespace ncclspy
