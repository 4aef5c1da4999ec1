// The count of out-of-memory kills in a process's cgroup.
#pragma once

#include "interpose/segment_format.h"

namespace ncclspy::preload {

// Fills in `oom_counter` and `oom_kills` for the calling process, if it has such a count.
void FindOomCounter(segment::Process& process);

// Safe in a signal handler.
bool OomKillsHaveRisen(const segment::Process& process);

}  // namespace ncclspy::preload
