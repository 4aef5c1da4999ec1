#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "collector/model/evidence.h"

// A snapshot is Evidence in a file; docs/snapshot-format.md describes it.
namespace ncclspy {

inline constexpr char kSnapshotExtension[] = ".ncclspy";

bool LooksLikeSnapshot(std::string_view first_bytes);

// To save it, pass the result to WriteOutput.
std::string EncodeSnapshot(const Evidence& evidence);

struct Pools;

// Reads one snapshot or several in a row. What cannot be read becomes a gap that cites `name`. What
// ranks have in common is shared through `pools`, if given. The detail stays packed, in memory.
Evidence DecodeSnapshots(std::string_view bytes, const std::string& name, Pools* pools = nullptr);
// The same, without copying the detail out of `bytes`.
Evidence DecodeSnapshots(const std::shared_ptr<const std::string>& bytes, const std::string& name,
                         Pools& pools);

// Reads only the summary of an open file, and leaves the detail at `path`. Empty unless the file is
// one sound snapshot that has detail.
std::optional<Evidence> ReadSnapshotSummary(int fd, const std::string& path, Pools& pools);

// Packs the detail of processes that did not come with it packed.
void PackDetail(std::vector<Process>& processes, Pools& pools);

}  // namespace ncclspy
