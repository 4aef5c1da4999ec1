#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "collector/model/evidence.h"
#include "collector/sources/log/attribute/exits.h"
#include "collector/sources/log/attribute/mentions.h"
#include "collector/sources/log/attribute/nccl_communicators.h"
#include "collector/sources/log/attribute/process_groups.h"
#include "collector/sources/log/attribute/ras_reports.h"
#include "collector/sources/log/attribute/speakers.h"
#include "collector/sources/log/attribute/stall_reports.h"

namespace ncclspy {

// One file's part in an attempt.
struct LogExtent {
  std::string name;
  uint64_t steps_before = 0;  // Those of earlier attempts.
  LogPlace end;
  std::optional<LogPlace> first_connected;  // Where a rendezvous or a communicator succeeded.
  std::optional<LogPlace> last_connected;
  bool cut_amid_timeouts = false;
  bool relaunched = false;  // The launcher was started anew after it, as opposed to restarting.
};

// What the logs say of one run of a job's ranks, between restarts.
struct LoggedAttempt {
  std::map<int, LogExtent> files;
  LogLimits limits;
  SpeakerTable speakers{limits};
  NcclCommunicators communicators{limits};
  ProcessGroups groups{limits};
  ExitReports exits{limits};
  MentionList mentions{limits};
  StallReports stalls;
  RasReports ras{limits};
  int stated_world_size = 0;
  std::map<int, LocalRanks> local_ranks;  // By the first of them.
  std::set<int> watchdog_speakers;
  bool deduplicated = false;  // Ray folded similar lines of several ranks into one.
};

using LoggedAttempts = std::map<int, LoggedAttempt>;  // By the number of restarts before each.

// `lacks_input` says that a file, or the rest of one, could not be read.
Evidence EvidenceOf(LoggedAttempt& attempt, bool lacks_input);

}  // namespace ncclspy
