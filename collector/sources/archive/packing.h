#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace ncclspy {

enum class Packing : uint8_t { kNone, kTar, kZip, kGzip, kZstd, kXz, kBzip2 };

Packing PackingOf(std::string_view first_bytes);

inline bool IsArchive(Packing packing) {
  return packing == Packing::kTar || packing == Packing::kZip;
}

// Whether it is a zip that PyTorch or NumPy saved tensors in.
bool LooksLikeCheckpoint(std::string_view first_bytes);

// "trace_3" for "trace_3.bz2".
std::string WithoutCompressionSuffix(const std::string& path);

// The clause for packed data that cannot be unpacked. `detail` is the library's message, or null.
std::string DescribeDamage(const char* detail);

}  // namespace ncclspy
