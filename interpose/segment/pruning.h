#pragma once

#include <cstdint>

#include "interpose/segment/folder.h"
#include "interpose/segment_format.h"

namespace ncclspy::preload {

// Ended jobs may keep this much, and at most an eighth of the file system.
inline constexpr uint64_t kMostEndedBytes = uint64_t{256} << 20;

// Deletes this host's oldest ended jobs until the rest fit the bound, with room left in it for the
// caller's segment. It spares the ended ranks of a job that still runs, and the job that failed
// last.
void Prune(const Folder& folder, const segment::Process& self, uint64_t own_bytes);

}  // namespace ncclspy::preload
