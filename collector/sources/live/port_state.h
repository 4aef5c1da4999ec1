#pragma once

#include <string>
#include <vector>

#include "collector/model/event.h"
#include "collector/sources/live/device_probe.h"

// The state and the error counters of the host's InfiniBand and RoCE ports.
namespace ncclspy {

// Has a deadline since each counter is a command to the adapter's firmware. `root` is prefixed to
// every path.
DeviceReadings ReadPorts(Nanos timeout, const std::string& root = "");

// Ports that are not active, or do not answer. Unused ports are common, so these are only the ones
// that have carried traffic, and were active in `at_start` if that has them.
std::vector<Event> InactivePortEvents(const DeviceReadings& at_start, const DeviceReadings& now);

// One event for each port whose error counters rose between the two readings.
std::vector<Event> PortErrorEvents(const DeviceReadings& before, const DeviceReadings& now);

}  // namespace ncclspy
