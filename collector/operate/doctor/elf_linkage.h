#pragma once

#include <cstdint>
#include <string>

#include "absl/status/statusor.h"

namespace ncclspy {

// How one executable or library reaches NCCL.
enum class NcclLinkage : uint8_t { kNone, kLoadedAtRunTime, kShared, kStatic };

struct ElfFacts {
  NcclLinkage linkage = NcclLinkage::kNone;
  bool has_dynamic_loader = false;
  bool is_nccl_itself = false;
  bool exports_dlsym = false;
  bool exports_asan_options = false;  // Default options of its own for AddressSanitizer.
};

// Reads the file as data. InvalidArgument if it is not ELF.
absl::StatusOr<ElfFacts> ReadElfFacts(const std::string& path);

}  // namespace ncclspy
