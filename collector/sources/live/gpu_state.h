#pragma once

#include <string>
#include <vector>

#include "collector/model/event.h"
#include "collector/model/membership.h"
#include "collector/sources/live/device_probe.h"

// The health of GPUs, by UUID, as NVML tells it. Without NVML the readings are empty.
namespace ncclspy {

inline constexpr const char* kNvmlLibrary = "libnvidia-ml.so.1";

DeviceReadings ReadGpus(const std::vector<Gpu>& gpus, Nanos timeout,
                        const char* library = kNvmlLibrary);

// For a baseline, when the job has not yet chosen its GPUs.
DeviceReadings ReadAllGpus(Nanos timeout, const char* library = kNvmlLibrary);

// What is wrong with these GPUs. Each text has its GPU's UUID. `at_start` may be empty.
std::vector<Event> GpuEvents(const std::vector<Gpu>& gpus, const DeviceReadings& at_start,
                             const DeviceReadings& now);

}  // namespace ncclspy
