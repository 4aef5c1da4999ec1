#pragma once

#include <cstdint>
#include <string>

#include "collector/sources/byte_stream.h"

namespace ncclspy {

// For each packed file, with all that is nested in it. docs/logs.md states them.
struct ArchiveLimits {
  int layers = 8;  // A .tar.gz has two.
  uint64_t members = 1 << 18;
  uint64_t unpacked_bytes = uint64_t{256} << 30;  // Summed over the layers.
  uint64_t held_log_bytes = 128 << 20;            // Logs wait in memory to be read in order.
};

// Passes a stream on, and ends it once the bytes counted in `total` exceed the limit.
class LimitedStream : public ByteStream {
 public:
  LimitedStream(ByteStream& source, uint64_t& total, const ArchiveLimits& limits)
      : source_(source), total_(total), limit_(limits.unpacked_bytes) {}

  uint64_t declared_size() const override { return source_.declared_size(); }

 private:
  std::string_view Produce(size_t /*wanted*/) override {
    if (total_ > limit_) {
      End("unpacking reached the limit of " + std::to_string(limit_ >> 30) +
          " GiB; unpack it, and pass the folder");
      return {};
    }
    const std::string_view piece = source_.Take();
    total_ += piece.size();
    if (piece.empty()) End(source_.problem());
    return piece;
  }

  ByteStream& source_;
  uint64_t& total_;
  uint64_t limit_;
};

}  // namespace ncclspy
