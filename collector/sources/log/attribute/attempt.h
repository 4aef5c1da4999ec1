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

// What follows an attempt in its file.
enum class Sequel : uint8_t {
  kRestart,           // Its launcher or its script went on, so its failure is still of interest.
  kPerhapsNewLaunch,  // Or the log of another node.
  kNewLaunch,
};

// One file's part in an attempt.
struct LogExtent {
  std::string name;
  uint64_t steps_before = 0;  // Those of earlier attempts.
  LogPlace end;
  std::optional<LogPlace> first_connected;  // Where a rendezvous or a communicator succeeded.
  std::optional<LogPlace> last_connected;
  bool cut_amid_timeouts = false;
  Sequel sequel = Sequel::kRestart;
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
  int mentioned_world_size = 0;  // In options and the like, which may be of something else.
  int clean_exits = 0;           // Of DeepSpeed's processes.
  LogPlace last_clean_exit;
  std::map<int, LocalRanks> local_ranks;  // By the first of them.
  std::set<int> watchdog_speakers;
  bool deduplicated = false;  // Ray folded similar lines of several ranks into one.

  int StatedSize() const {
    return stated_world_size > 0 ? stated_world_size : mentioned_world_size;
  }
};

// Copies what one file said after a line to the attempt that turns out to have begun there.
void CarryOverMentions(const LoggedAttempt& from, const LogPlace& after, LoggedAttempt& to);

using LoggedAttempts = std::map<int, LoggedAttempt>;  // By the number of restarts before each.

// `lacks_input` says that a file, or the rest of one, could not be read.
Evidence EvidenceOf(LoggedAttempt& attempt, bool lacks_input);

}  // namespace ncclspy
