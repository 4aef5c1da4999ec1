#pragma once

#include <string>
#include <vector>

#include "collector/model/job.h"

// What a look at a host found in its GPUs, NVSwitches and adapters. No rule reads these events.
namespace ncclspy {

bool IsDeviceReport(const Event& event);

// The job's ranks on the GPU that the report is about; none if it is about something else.
std::vector<int> RanksOnGpu(const Job& job, const Event& report);

// Whether it is a warning about one of the job's GPUs, or about something that the host shares.
bool ConcernsJob(const Job& job, const Event& report);

// Whether it shows a device to be out of order, and not merely that something went wrong.
bool ShowsBrokenDevice(const Event& report);

// 'on gpu7, for the GPU of rank 3, NVML says that GPU-1f... is lost'
std::string DescribeDeviceReport(const Job& job, const Event& report);

}  // namespace ncclspy
