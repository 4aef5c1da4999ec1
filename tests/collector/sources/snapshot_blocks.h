#pragma once

#include <zstd.h>

#include <cstring>
#include <string>
#include <vector>

#include "collector/sources/snapshot/layout.h"

// Takes snapshots apart and seals them again, to reach what lies behind checksum and compression.
namespace ncclspy::testing {

struct PlainBlock {
  snapshot::BlockKind kind;
  std::string bytes;
};

inline std::vector<PlainBlock> UnsealSnapshot(std::string_view bytes) {
  std::vector<PlainBlock> blocks;
  for (bytes.remove_prefix(sizeof(snapshot::Header)); !bytes.empty();) {
    snapshot::BlockHeader header;
    std::memcpy(&header, bytes.data(), sizeof header);
    const std::string_view stored = bytes.substr(sizeof header, header.stored_size);
    std::string plain(ZSTD_getFrameContentSize(stored.data(), stored.size()), '\0');
    ZSTD_decompress(plain.data(), plain.size(), stored.data(), stored.size());
    blocks.push_back({header.kind, plain});
    bytes.remove_prefix(sizeof header + stored.size());
  }
  return blocks;
}

inline std::string SealSnapshot(const std::vector<PlainBlock>& blocks) {
  std::string body;
  for (const auto& [kind, plain] : blocks) {
    std::string stored(ZSTD_compressBound(plain.size()), '\0');
    stored.resize(ZSTD_compress(stored.data(), stored.size(), plain.data(), plain.size(), 1));
    const snapshot::BlockHeader header = {kind, static_cast<uint32_t>(stored.size())};
    body.append(reinterpret_cast<const char*>(&header), sizeof header).append(stored);
  }
  snapshot::Header header = {.format_version = snapshot::kFormatVersion,
                             .body_size = body.size(),
                             .body_checksum = snapshot::Checksum(body)};
  snapshot::kMagic.copy(header.magic, sizeof header.magic);
  return body.insert(0, reinterpret_cast<const char*>(&header), sizeof header);
}

}  // namespace ncclspy::testing
