// The NCCLSPY_* variables. A bad value gets a warning and the default.
#pragma once

#include <cstddef>

namespace ncclspy::preload {

inline constexpr size_t kDefaultSegmentSize = size_t{16} << 20;
inline constexpr size_t kSmallestSegmentSize = size_t{256} << 10;
inline constexpr size_t kLargestSegmentSize = size_t{1} << 30;

bool IsDisabled();      // Read once.
bool WantsTransport();  // Read once, since the segment's layout depends on it.
bool WantsGpuProgress();
bool WantsTorch();
bool WantsExits();

enum class ExceptionDetail : char { kNothing, kTypes, kMessages };
ExceptionDetail ChosenExceptionDetail();

const char* ChosenFolder();  // Null when not set.
size_t ChosenSegmentSize();  // 0 when not set.

}  // namespace ncclspy::preload
