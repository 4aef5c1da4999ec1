// A snapshot's outer layout, little-endian. docs/snapshot-format.md has the rest.
//
//            |<------------------- summary ------------------->|<------- detail ------->|
//   +--------+-------------+------------+-------------+---------+------------+-----------+
//   | Header | BlockHeader | zstd frame | BlockHeader | zstd .. | zstd frame | zstd ..   |
//   +--------+-------------+------------+-------------+---------+------------+-----------+
#pragma once

#include <zlib.h>

#include <cstdint>
#include <string_view>

namespace ncclspy::snapshot {

// Like PNG's, it starts with a byte that no text has and shows up translated line ends.
inline constexpr std::string_view kMagic = "\x89NCCLSPY\r\n\x1a\n";
inline constexpr uint32_t kFormatVersion = 2;

struct Header {
  char magic[12];
  uint32_t format_version;
  uint64_t body_size;
  uint32_t summary_checksum;
  uint32_t detail_size;  // Format 1 has no detail, and anything here.
};

// Readers pass over kinds that they do not know.
enum class BlockKind : uint32_t { kPadding, kTables, kProcesses, kEvents, kGaps, kFrameIndex };

struct BlockHeader {
  BlockKind kind;
  uint32_t stored_size;
};

// The frame index has one of these for each frame of the detail.
struct FrameEntry {
  uint32_t stored_size;
  uint32_t checksum;
};
static_assert(sizeof(Header) == 32 && sizeof(BlockHeader) == 8 && sizeof(FrameEntry) == 8);

// Where a piece of detail is, and what it takes to unpack. The summary has it as one number.
struct PiecePlace {
  static constexpr int kOffsetBits = 14;
  static constexpr int kMemoryBits = 5;
  // No piece starts beyond this, so that reading one unpacks little else.
  static constexpr uint64_t kFrameSize = uint64_t{1} << kOffsetBits;

  uint64_t frame = 0;
  uint64_t offset = 0;
  uint64_t memory_log2 = 1;  // Never 0, so that neither is the number.

  static PiecePlace FromNumber(uint64_t number) {
    return {number >> (kOffsetBits + kMemoryBits), (number >> kMemoryBits) % kFrameSize,
            number % (1 << kMemoryBits)};
  }
  uint64_t number() const { return (frame * kFrameSize + offset) << kMemoryBits | memory_log2; }
  uint64_t memory() const { return uint64_t{2} << memory_log2; }
};

// A body may unpack to this much memory, which stops a small file from filling it. Real ones need a
// tenth of the factor, and the writer pads the others.
inline constexpr uint64_t kFreeUnpackedBytes = 64 << 20;
inline constexpr uint64_t kUnpackedBytesPerByte = 256;

constexpr uint64_t MostUnpacked(uint64_t body_size) {
  return kFreeUnpackedBytes + body_size * kUnpackedBytesPerByte;
}

inline uint32_t Checksum(std::string_view body) {
  return crc32_z(0, reinterpret_cast<const Bytef*>(body.data()), body.size());
}

// Interleaves positive and negative numbers, so that small ones of either sign take one byte.
constexpr uint64_t ZigZag(uint64_t value) { return (value << 1) ^ (0 - (value >> 63)); }
constexpr uint64_t UnZigZag(uint64_t value) { return (value >> 1) ^ (0 - (value & 1)); }

}  // namespace ncclspy::snapshot
