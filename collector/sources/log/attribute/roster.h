#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "collector/model/process.h"
#include "collector/sources/log/parsers/watchdog_lines.h"

namespace ncclspy {

// The job's processes, while the parts of the log reader fill them in.
struct LogRoster {
  int world_size = 0;  // 0 when not known.
  // By global rank. A process whose rank is not known has a negative key of its own.
  std::map<int, Process> processes;
  std::map<int, int> file_of_rank;  // For the ranks whose own output is in the logs.
  std::set<int> failed;             // Ranks that reported an error or a timeout, or that died.
  std::vector<std::string> gaps;
};

inline bool SpansTheJob(const Membership& group, const LogRoster& roster) {
  return group.id == kDefaultGroupId || (group.size > 0 && group.size == roster.world_size);
}

// Adds a membership with its calls, unless the process is in more groups than a Call can name.
inline void AddLoggedMembership(Process& process, Membership membership, std::vector<Call> calls) {
  if (process.memberships.size() >= kNoMembership) return;
  for (Call& call : calls) call.membership = process.memberships.size();
  process.calls.insert(process.calls.end(), calls.begin(), calls.end());
  process.memberships.push_back(std::move(membership));
}

}  // namespace ncclspy
