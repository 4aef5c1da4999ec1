#pragma once

namespace ncclspy::preload {

enum class Cause {
  kDisableSetting,
  kSizeSetting,
  kProgressSetting,
  kTransportSetting,
  kTorchSetting,
  kExceptionsSetting,
  kExitsSetting,
  kFolder,
  kFileSystem,
  kSegmentDeleted,
  kMemory,
  kHeartbeat,
  kMissingFunction,
  kTooManyLibraries,
  kPython,
  kGpuProgress,
  kCommunicatorsFull,
  kSequencesFull,
  kStacksFull,
  kGraphsFull,
  kLinksFull,
  kProfiler,
  kProfilerMissing,
};

// Prints one line on standard error, the first time for each cause. It drops the line rather than
// wait for a full pipe, or write into another file than the process started with.
[[gnu::cold, gnu::noinline, gnu::format(printf, 2, 3)]] void Warn(Cause cause, const char* format,
                                                                  ...);

}  // namespace ncclspy::preload
