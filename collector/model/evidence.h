#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "collector/model/event.h"
#include "collector/model/process.h"

namespace ncclspy {

// What sources read and snapshots carry. It may span several jobs, and may hold one process several
// times: from different sources, or sampled at different moments.
struct Evidence {
  std::vector<Process> processes;
  std::vector<Event> events;      // In the order in which they happened, as far as is known.
  std::vector<std::string> gaps;  // Sentences on what could not be read.
  // A gap that came in a snapshot concerns only the jobs of that snapshot's processes, by key.
  std::map<std::string, std::set<uint64_t>> processes_by_gap;

  bool empty() const { return processes.empty() && events.empty(); }
  void Append(Evidence&& more);
};

}  // namespace ncclspy
