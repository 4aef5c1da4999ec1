#include "collector/operate/run/job_pace.h"

#include <algorithm>

#include "collector/analysis/join/jobs.h"
#include "collector/analysis/slowdown/slowdown.h"
#include "collector/analysis/slowdown/step_table.h"
#include "collector/sources/snapshot/snapshot.h"

namespace ncclspy {
namespace {

// They are most of a snapshot's memory, and say nothing of its pace.
void DropCalls(Process& process) {
  process.calls = std::vector<Call>();
  const auto drop_history = [](Sequence& sequence) { sequence = {.issued = sequence.issued}; };
  for (Membership& membership : process.memberships) {
    drop_history(membership.collectives);
    for (PeerTraffic& traffic : membership.peers) {
      drop_history(traffic.sends);
      drop_history(traffic.receives);
    }
  }
}

}  // namespace

std::vector<std::string> OtherSnapshots(SaveFolder& folder, const LocalJob& job) {
  std::vector<std::string> names;
  for (const auto& [name, stamp] :
       folder.ListNew(job.file_prefix).value_or(SaveFolder::Listing())) {
    if (name != job.snapshot_name && name.ends_with(kSnapshotExtension)) names.push_back(name);
  }
  return names;
}

Pace JudgePace(Evidence own, SaveFolder& folder, const LocalJob& job) {
  const auto is_own = [&](const Process& process) {
    return job.processes.contains(KeyOf(process));
  };
  Pace pace = {.has_steps = std::ranges::any_of(own.processes, [](const Process& process) {
                 return process.timing.host.latest.size() >= kFewestSteps;
               })};
  if (!pace.has_steps) return pace;
  Evidence evidence = {.processes = std::move(own.processes)};
  std::ranges::for_each(evidence.processes, DropCalls);
  for (const std::string& name :
       job.has_unseen_ranks ? OtherSnapshots(folder, job) : std::vector<std::string>()) {
    const auto bytes = folder.Read(name);
    if (!bytes.ok()) continue;
    for (Process& process : DecodeSnapshots(*bytes, name).processes) {
      DropCalls(process);
      if (!is_own(process)) evidence.processes.push_back(std::move(process));
    }
  }
  for (const Job& joined : JoinJobs(std::move(evidence))) {
    if (std::ranges::none_of(joined.processes, is_own)) continue;
    Notes notes;
    pace.slowdown = FindSlowdown(joined, notes);
    pace.has_live_peers = std::ranges::any_of(joined.processes, [&](const Process& process) {
      return !is_own(process) && !process.ended();
    });
  }
  return pace;
}

}  // namespace ncclspy
