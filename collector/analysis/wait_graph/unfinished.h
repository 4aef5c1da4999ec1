#pragma once

#include <vector>

#include "collector/analysis/wait_graph/replayed_job.h"

namespace ncclspy {

// A call that is known not to have finished, although no seen rank is missing from it.
struct UnfinishedCall {
  int rank_index = 0;
  ReplayStep step;
  Nanos time = 0;
  const char* evidence = "";
};

// One for each rank that has stopped in such a call. None while any GPU still works off a queue.
std::vector<UnfinishedCall> FindUnfinishedCalls(const ReplayedJob& replayed);

// The cycles of waits whose ranks have all stopped.
struct StoppedCycles {
  std::vector<const WaitComponent*> known;
  // Concurrent streams may have got past these. But each came up just once, in its ranks' last
  // burst of calls, and nothing shows whether those finished.
  std::vector<const WaitComponent*> possible;
};
StoppedCycles FindStoppedCycles(const ReplayedJob& replayed, bool has_unfinished_calls);

}  // namespace ncclspy
