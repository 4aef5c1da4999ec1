#pragma once

#include <sys/types.h>

#include <atomic>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>

#include "collector/model/time.h"

namespace ncclspy {

// What a driver said of its devices at one time. A value that it did not give is absent.
struct DeviceReadings {
  std::map<std::string, std::map<std::string, uint64_t>> devices;  // By device and name.
  Nanos time = 0;                                                  // On the steady clock.
  bool timed_out = false;  // The values are those that came before the deadline.

  std::optional<uint64_t> Find(const std::string& device, const std::string& name) const;
};

// Asks a driver from a child process, since a call into a hung one may never return.
class DeviceProbe {
 public:
  using Report = std::function<void(const std::string& device, const char* name, uint64_t value)>;

  // Runs `ask` in the child. While an earlier child that could not be killed is still there, it
  // starts no other and reports a timeout.
  DeviceReadings Read(Nanos timeout, const std::function<void(const Report&)>& ask);

 private:
  std::atomic<pid_t> unkilled_ = 0;
};

}  // namespace ncclspy
