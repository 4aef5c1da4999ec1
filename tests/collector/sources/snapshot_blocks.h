#pragma once

#include <string>
#include <utility>
#include <vector>

#include "collector/sources/snapshot/compression.h"
#include "collector/sources/snapshot/layout.h"

// Takes snapshots apart and seals them again, to reach what lies behind checksum and compression.
namespace ncclspy::testing {

// The frames of the detail come as blocks of the frame index's kind.
struct PlainBlock {
  snapshot::BlockKind kind;
  std::string bytes;
};

template <typename Plain>
Plain TakePlain(std::string_view& bytes) {
  Plain plain;
  bytes.copy(reinterpret_cast<char*>(&plain), sizeof plain);
  bytes.remove_prefix(sizeof plain);
  return plain;
}

inline std::string BytesOf(const auto& plain) {
  return {reinterpret_cast<const char*>(&plain), sizeof plain};
}

inline std::vector<PlainBlock> UnsealSnapshot(std::string_view bytes) {
  const auto take_frame = [&](size_t size) {
    return snapshot::Uncompress(std::exchange(bytes, bytes.substr(size)).substr(0, size));
  };
  const auto header = TakePlain<snapshot::Header>(bytes);
  std::vector<PlainBlock> blocks;
  std::string index;
  while (bytes.size() > header.detail_size) {
    const auto [kind, size] = TakePlain<snapshot::BlockHeader>(bytes);
    (kind == snapshot::BlockKind::kFrameIndex ? index
                                              : blocks.emplace_back(PlainBlock{kind}).bytes) =
        take_frame(size);
  }
  for (std::string_view rest = index; !rest.empty();) {
    blocks.push_back({snapshot::BlockKind::kFrameIndex,
                      take_frame(TakePlain<snapshot::FrameEntry>(rest).stored_size)});
  }
  return blocks;
}

inline std::string SealSnapshot(const std::vector<PlainBlock>& blocks,
                                uint32_t format_version = snapshot::kFormatVersion) {
  std::string summary, index, detail;
  const auto add_block = [&](snapshot::BlockKind kind, const std::string& stored) {
    summary += BytesOf(snapshot::BlockHeader{kind, static_cast<uint32_t>(stored.size())}) + stored;
  };
  for (const auto& [kind, plain] : blocks) {
    const std::string stored = snapshot::Compress(plain);
    if (kind != snapshot::BlockKind::kFrameIndex) {
      add_block(kind, stored);
      continue;
    }
    index += BytesOf(
        snapshot::FrameEntry{static_cast<uint32_t>(stored.size()), snapshot::Checksum(stored)});
    detail += stored;
  }
  if (!index.empty()) add_block(snapshot::BlockKind::kFrameIndex, snapshot::Compress(index));
  snapshot::Header header = {.format_version = format_version,
                             .body_size = summary.size() + detail.size(),
                             .summary_checksum = snapshot::Checksum(summary),
                             .detail_size = static_cast<uint32_t>(detail.size())};
  snapshot::kMagic.copy(header.magic, sizeof header.magic);
  return BytesOf(header) + summary + detail;
}

}  // namespace ncclspy::testing
