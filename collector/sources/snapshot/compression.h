#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace ncclspy::snapshot {

// Returns one zstd frame.
std::string Compress(std::string_view bytes);

// Both throw BadInput.
uint64_t UnpackedSize(std::string_view frame);
std::string Uncompress(std::string_view frame);

}  // namespace ncclspy::snapshot
