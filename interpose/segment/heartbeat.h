#pragma once

#include "interpose/segment/segment_file.h"

namespace ncclspy::preload {

// Further work for the heartbeat thread.
struct Chore {
  bool (*run)(void* argument);  // True to run again in a millisecond, and not at the next beat.
  void* argument;
};

// Starts the preload's only thread, which stamps the segment for as long as the process lives.
void StartHeartbeat(const SegmentFile& file, Chore chore);

}  // namespace ncclspy::preload
