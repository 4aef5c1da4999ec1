#pragma once

#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "collector/model/diagnosis.h"
#include "collector/operate/host_events.h"
#include "collector/operate/run/announcer.h"
#include "collector/operate/run/board.h"
#include "collector/operate/run/earlier_looks.h"
#include "collector/operate/run/incident_tracker.h"
#include "collector/operate/run/job_logs.h"
#include "collector/operate/run/job_pace.h"
#include "collector/operate/run/own_segments.h"
#include "collector/operate/run/run_options.h"
#include "collector/operate/run/save_folder.h"

namespace ncclspy {

// What the jobs of one wrapper share.
struct WatchContext {
  const RunOptions& options;
  const RunIdentity& identity;
  OwnSegments segments;
  JobLogs logs;
  SaveFolder folder;
  Announcer announcer;
  uint64_t oom_kills_at_start;
};

// Watches this node's part of one attempt of one job: carries out what its IncidentTracker asks
// for, saves snapshots, and takes part in the job's rounds.
class JobWatch {
 public:
  JobWatch(WatchContext& context, const LocalJob& job);

  const LocalJob& job() const { return job_; }
  IncidentTracker& tracker() { return tracker_; }

  // To be called first, and after every poll of the segments.
  void Update(const LocalJob& job);
  // Does whatever is due.
  void Step();
  // For when the job is about to be killed, by us or by anyone.
  void SaveNow();
  // The last save and the last look. `leads`: this wrapper speaks for its node.
  void Finish(bool ended_well, bool leads);

  // A snapshot of ranks that never started, and that nobody waited for, is of no use.
  void DiscardIfUnstarted();

  // `part` watched processes that have turned out to be of this job. The next snapshot replaces
  // its own, unless a verdict has named that.
  void TakeOver(const JobWatch& part);

  bool ShouldKill() const;
  // Says that the job is being killed, and for which verdict. Only the first call does.
  void TellKill();

 private:
  enum class Depth : uint8_t { kSegmentsOnly, kVerdict, kExplanation };

  Evidence Collect(Depth depth);
  std::optional<DiagnosedJob> DiagnoseOwn(Evidence evidence) const;
  bool KeepsSnapshotFromBeforeKill();
  std::string EncodeWithEarlierLooks(const Evidence& evidence, Saving saving);
  void Save(const Evidence& evidence, Saving saving = Saving::kMidway);
  void SavePeriodically();
  void FollowBoard();
  void Glance();
  bool FollowNewProcesses();
  bool TryFullLook(bool ended_well);
  void FollowPace();
  void TellWhereSaved();
  std::string SnapshotPath() const;
  bool NeedsBoard() const { return job_.has_unseen_ranks || context_.identity.has_siblings; }

  WatchContext& context_;
  LocalJob job_;
  IncidentTracker tracker_;
  std::unique_ptr<Board> board_;
  std::optional<Nanos> round_opened_;  // When another watcher's round was first seen open.
  std::vector<uint64_t> members_;      // As of the last round.
  std::optional<DeviceBaseline> devices_at_start_;
  std::optional<JobPace> pace_;  // From when the job has started.
  Nanos next_save_;
  std::string saved_as_;            // Empty until this node is known to have a snapshot.
  bool saved_unstarted_ = false;    // That snapshot is of ranks without segments.
  std::set<std::string> outdated_;  // Snapshots to remove once a newer one is saved.
  bool had_incident_ = false;
  bool told_path_ = false;
  bool told_kill_ = false;
  bool told_save_failure_ = false;
};

}  // namespace ncclspy
