#pragma once

#include <cstddef>
#include <cstdint>

namespace ncclspy::preload {

// Their positions must fit into the keys and handles that the profiler makes of them.
inline constexpr uint32_t kMostTransports = 2048;
inline constexpr uint32_t kMostLinks = 16000;
// Their index must stay sparse.
inline constexpr uint32_t kMostSiteTimes = 4096;

inline constexpr size_t kSectionAlignment = 4096;

struct OptionalRecords {
  bool transport;
  bool gpu_progress;
};

// Writes the header and the section table, which divides `size` bytes among the sections.
// They fill part of the first page, and the Process section begins the second.
void WriteLayout(char* base, size_t size, OptionalRecords options);

}  // namespace ncclspy::preload
