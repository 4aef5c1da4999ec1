#pragma once

#include <cstdint>
#include <future>
#include <optional>
#include <vector>

#include "collector/model/job.h"
#include "collector/sources/live/device_probe.h"
#include "collector/sources/live/procfs.h"

namespace ncclspy {

struct DeviceBaseline {
  std::shared_future<DeviceReadings> gpus;
  std::shared_future<DeviceReadings> ports;
};

// Returns at once. Nothing ever waits for the readings.
DeviceBaseline BeginDeviceBaseline();

// The host's counters when the job began, where known. With them, a rise can be laid to the job.
struct HostBaseline {
  std::optional<uint64_t> oom_kills;  // Of our own cgroup.
  DeviceBaseline devices;
};

// What this host's kernel, GPUs and adapters report that may explain the trouble of these jobs.
std::vector<Event> HostEvents(std::vector<const Job*> jobs, const ProcessTable& table,
                              const HostBaseline& baseline);

}  // namespace ncclspy
