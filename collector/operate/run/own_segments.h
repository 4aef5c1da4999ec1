#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "collector/operate/run/incident_tracker.h"
#include "collector/operate/run/late_ranks.h"
#include "collector/operate/run/run_identity.h"
#include "collector/sources/segment/reader.h"

namespace ncclspy {

// This node's part of one attempt of one job.
struct LocalJob {
  // Equal on all its nodes, and fit for a file name. Other attempts and jobs may have it too.
  std::string key;
  std::string file_prefix;  // Of the snapshots of every job with this key.
  std::string snapshot_name;
  std::set<uint64_t> processes;  // Their keys.
  bool has_unseen_ranks = false;
  bool has_first_rank = false;
  bool has_started = true;    // Otherwise it has no segments, and LateRanks stand in for them.
  std::vector<Pulse> pulses;  // Named by their segments' paths.
  std::set<std::string> wrappers;

  std::vector<std::string> Paths() const;
  bool IsAlive() const;
};

// Follows the segments of what this wrapper and its siblings started, reading only their counters.
class OwnSegments {
 public:
  explicit OwnSegments(RunIdentity identity);

  const std::vector<LocalJob>& Poll();

  // Stops following a job that has ended.
  void Retire(const LocalJob& job);

  bool has_seen_any() const { return has_seen_any_; }
  Evidence Read(const LocalJob& job, SegmentDetail detail);

 private:
  Evidence ReadCounters();
  void Ignore(const Process& process);

  RunIdentity identity_;
  Nanos started_;
  SegmentReader reader_;
  LateRanks late_ranks_;
  std::set<std::string> ignored_;
  std::set<std::string> spent_ids_;  // Of the communicators of ignored processes that have ended.
  std::map<std::string, size_t> memberships_when_joined_;  // By path.
  std::vector<LocalJob> jobs_;
  bool has_seen_any_ = false;
};

}  // namespace ncclspy
