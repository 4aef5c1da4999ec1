#pragma once

#include <map>

#include <algorithm>
#include <iterator>
#include <string>
#include <vector>

#include "collector/model/process.h"

namespace ncclspy {

// The job's processes, while the parts of the log reader fill them in.
struct LogRoster {
  int world_size = 0;  // 0 when not known.
  // By global rank. A process whose rank is not known has a negative key of its own.
  std::map<int, Process> processes;
  std::map<int, int> file_of_rank;  // For the ranks whose own output is in the logs.
  Output output = Output::kWhole;   // Of those ranks.
  std::vector<std::string> gaps;
};

// Adds a membership with its calls, unless the process is in more groups than a Call can name.
inline void AddLoggedMembership(Process& process, Membership membership, std::vector<Call> calls) {
  if (process.memberships.size() >= kNoMembership) return;
  for (Call& call : calls) call.membership = process.memberships.size();
  std::ranges::copy(calls, std::back_inserter(process.calls.Edit()));
  process.memberships.push_back(std::move(membership));
}

}  // namespace ncclspy
