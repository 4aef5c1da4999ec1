#pragma once

#include "interpose/segment/segment_file.h"

namespace ncclspy::preload {

// Further work for the heartbeat thread.
struct Chore {
  void (*run)(void* argument);
  void* argument;
  int times_per_beat;
};

// Starts the preload's only thread, which stamps the segment for as long as the process lives.
void StartHeartbeat(const SegmentFile& file, Chore chore);

}  // namespace ncclspy::preload
