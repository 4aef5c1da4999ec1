#pragma once

#include <optional>
#include <vector>

#include "collector/analysis/activity/failures.h"
#include "collector/analysis/activity/occupation.h"
#include "collector/analysis/activity/recovery.h"
#include "collector/analysis/options.h"
#include "collector/analysis/thresholds.h"
#include "collector/model/job.h"

namespace ncclspy {

// What a process was doing when last seen, by its own clock.
struct Activity {
  // It has no heartbeat. A log or a dump is written because the job has stopped.
  bool is_final = false;
  Nanos end = 0;         // When it ended or was sampled, less a suspension of the whole job.
  Nanos last_call = 0;   // When it last entered or left a call, teardown aside.
  Nanos last_move = 0;   // That, or when its GPU later finished an operation or a step.
  Nanos aborted = 0;     // When it aborted a communicator after its last call.
  Nanos unfinished = 0;  // For how long its watchdog kept finding work unfinished after that call.
  int unfinished_membership = -1;

  // Its transport counters show an NCCL kernel that has not finished, or one that has not started.
  bool in_kernel = false;
  bool has_queued_kernel = false;
  const Call* in_teardown = nullptr;
  const PythonException* exception = nullptr;  // Its own error, which it is handling or died of.
  Occupation occupation = Occupation::kOther;

  Nanos quiet() const { return end - last_call; }
  Nanos still() const { return end - last_move; }
};

// A job, with what every rule needs to know about it.
struct Context {
  Context(const Job& job, const DiagnosisOptions& options);

  // Whether a process that is quiet for this time counts as stopped. That takes --stall-after while
  // the job lives, and once that is over, half as long again as it used to pause at the same place.
  bool OutlastsPatience(int process, Nanos time, bool is_over) const;
  // That limit for its transport counters, which may stand still from later than its last call.
  Nanos PatienceWithLinks(int process) const;
  // Whether it has made calls since that communicator ended.
  bool WentOnWithout(int process, const Transport& transport) const;
  // Whether it ended or gave up, so that more patience would change nothing.
  bool IsOver(int process) const;
  // Whether it failed, and the job did not go on without it.
  bool FailedForGood(int process) const;
  // It exited with status 0, and had not given up on a call.
  bool FinishedNormally(int process) const;
  bool HasStopped(int process) const;
  // Whether its GPU is still working through a queue, although its host has fallen quiet.
  bool IsDraining(int process) const;
  // Whether it is too early to tell if it is stuck in its last operation: its watchdog has not had
  // a look since or has only begun to find work unfinished, or a kernel of its has yet to start.
  bool AwaitsWatchdog(int process) const;
  // Whether a watchdog's polls would show it if this call had not finished. A watchdog follows the
  // eager work of its own rank and communicator, and nothing else.
  bool WatchdogCovers(int process, const Call& call) const;
  // Whether the calls of its last burst are known to have finished, so that it is not stuck in one.
  bool LastCallsFinished(int process) const;
  // Whether it was seen in an NCCL kernel, or in a CUDA synchronisation that may be waiting for
  // one.
  bool WaitsForOwnCalls(int process) const;
  // Alive, but its heartbeat has stopped while others run: SIGSTOP, a debugger or a frozen cgroup.
  bool IsFrozen(int process) const;

  const Job& job;
  const DiagnosisOptions& options;
  Recovery recovery;
  std::vector<Activity> activities;  // Per process.
  std::vector<Failure> failures;     // Likewise.
  bool was_suspended = false;        // As a whole, until now or a moment ago.
  bool all_ended = true;             // Every process that has a heartbeat.
  bool is_polled = false;            // Somewhere, so that more polls may yet show unfinished work.

  std::vector<int> last_to_call;  // Per communicator: its process that fell quiet last.
};

// Whether the process has earlier records from the line of `call`, which is one of its own, and the
// next call came within `pause` of each.
bool NeverPausedLonger(const Process& process, const Call& call, Nanos pause);

}  // namespace ncclspy
