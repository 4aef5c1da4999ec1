#pragma once

#include <memory>

#include "collector/sources/archive/packing.h"
#include "collector/sources/byte_stream.h"

namespace ncclspy {

// What `source` holds, which is compressed with gzip, zstd, xz or bzip2.
std::unique_ptr<ByteStream> Decompress(ByteStream& source, Packing packing);

}  // namespace ncclspy
