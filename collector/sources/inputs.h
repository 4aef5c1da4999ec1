#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "collector/model/evidence.h"
#include "collector/sources/archive/limits.h"
#include "collector/sources/segment/reader.h"

namespace ncclspy {

struct InputOptions {
  // Called now and then, from one thread at a time. `total` is 0 when it is not known.
  std::function<void(const std::string& what, uint64_t done, uint64_t total)> progress;
  ArchiveLimits archive_limits;
  SegmentDetail segment_detail = SegmentDetail::kSymbols;
  // From this size of all files together, snapshots of format 1 are packed as they are read.
  uint64_t large_from_bytes = 64 << 20;
  // Others' detail then stays on disk until it is needed, and is lost if the file changes
  // meanwhile.
  bool leaves_detail_on_disk = false;
};

// Reads segments, snapshots, Flight Recorder dumps and logs, which may be compressed, folders and
// archives of those, and "-" for standard input. Content decides the format. What cannot be read is
// named in a gap.
Evidence ReadInputs(const std::vector<std::string>& paths, const InputOptions& options = {});

}  // namespace ncclspy
