#include "collector/operate/inspect_suspects.h"

#include <algorithm>
#include <set>

#include "collector/analysis/join/jobs.h"
#include "collector/operate/activity.h"
#include "collector/sources/live/inspector.h"
#include "collector/sources/live/unstarted.h"
#include "collector/sources/segment/reader.h"

namespace ncclspy {
namespace {

// Ranks that torch.multiprocessing starts have their number in no variable. If only one of those
// is late, it has the one number that is left.
void NumberByElimination(Process& late, const Evidence& evidence) {
  RankClaim& claim = late.launch.torch;
  if (claim.rank >= 0) return;
  std::set<int> taken;
  for (const Process& other : evidence.processes) {
    if (other.parent_pid == late.parent_pid && other.launch.master == late.launch.master &&
        other.launch.torch.rank >= 0 && !other.ended())
      taken.insert(other.launch.torch.rank);
  }
  if (std::ssize(taken) + 1 != claim.world_size) return;
  for (claim.rank = 0; taken.contains(claim.rank);) ++claim.rank;
}

std::vector<int> LivePids(const Evidence& evidence, const ProcessTable& table) {
  std::vector<int> pids;
  for (const Process& process : evidence.processes) {
    if (const auto pid = table.Find(process)) pids.push_back(*pid);
  }
  return pids;
}

// `run` reads one job at a time, and the ranks of its other jobs have started all the same.
Evidence ReadOtherSegments(const Evidence& evidence) {
  std::vector<std::string> paths = NodeSegments();
  for (const Process& process : evidence.processes) std::erase(paths, process.path);
  return SegmentReader().Read(paths, SegmentDetail::kCounters);
}

// Those that belong to a recorded job join it; the rest are named in a gap.
void AddUnstartedRanks(Evidence& evidence, const ProcessTable& table,
                       const SuspectOptions& options) {
  const std::vector<int> live = LivePids(evidence, table);
  const Evidence others = ReadOtherSegments(evidence);
  std::vector<int> recorded = LivePids(others, table);
  recorded.insert(recorded.end(), live.begin(), live.end());
  std::vector<Process> joined;
  std::vector<int> alone;
  std::vector<Process> lone_ranks;
  for (const UnstartedRank& rank : FindUnstartedRanks(table, recorded)) {
    std::optional<Process> process;
    for (const Process& sibling : evidence.processes) {
      if (!process) process = AsSiblingOf(rank, sibling, table);
    }
    if (process) {
      joined.push_back(std::move(*process));
      continue;
    }
    const auto may_have_launched = [&](const Process& other) {
      return other.ended() && MayHaveLaunched(rank, other, table);
    };
    Process lone = ProcessOfUnstarted(rank, table);
    const auto ended_before_it = [&](const Process& other) { return BeganAfterEndOf(lone, other); };
    if (options.is_of_one_job && std::ranges::all_of(evidence.processes, ended_before_it)) continue;
    const auto left_it_behind = [&](const Process& other) { return IsOrphanOf(lone, other); };
    if (std::ranges::none_of(evidence.processes, may_have_launched) &&
        std::ranges::none_of(evidence.processes, left_it_behind) &&
        std::ranges::none_of(others.processes, left_it_behind) &&
        (!options.is_of_interest || options.is_of_interest(rank.environment))) {
      alone.push_back(rank.pid);
      lone_ranks.push_back(std::move(lone));
    }
  }
  if (joined.size() == 1) NumberByElimination(joined.front(), evidence);
  if (!alone.empty() && (live.empty() || !joined.empty())) {
    evidence.gaps.push_back(DescribeUnstarted(alone));
  }
  if (options.is_for_other_nodes && HasRanksElsewhere(lone_ranks))
    evidence.Append({.processes = std::move(lone_ranks)});
  evidence.Append({.processes = std::move(joined)});
}

// By the path of each process worth a look.
using Suspects = std::map<std::string, InspectionDepth>;

// Returns whether the job is in trouble, or may be.
bool ChooseSuspects(const Job& job, const DiagnosisOptions& diagnosis, bool verdict_only,
                    Suspects& suspects) {
  const auto is_silent = [&](const Process& process) {
    return !process.ended() &&
           (process.started == 0 || SilenceOf(process) >= diagnosis.stall_after);
  };
  const Verdict verdict = Diagnose(job, diagnosis).verdict;
  // Only the merged view can tell whether a silent rank here keeps another node waiting.
  const bool in_trouble =
      IsFault(verdict.kind) || (LacksRanks(job) && std::ranges::any_of(job.processes, is_silent));
  const bool in_full = in_trouble && !verdict_only;
  const InspectionDepth depth = in_full ? InspectionDepth::kChildrenToo : InspectionDepth::kBrief;
  if (!verdict.culprits.empty()) {
    for (const int rank : verdict.culprits) {
      const Process* process = job.ProcessOfRank(rank);
      // A culprit that is moving, as after a mismatch that completed, is stuck nowhere.
      if (process == nullptr || std::ranges::none_of(job.processes, is_silent)) continue;
      // One that seems absent may be waiting for its GPU, which a brief look shows.
      if (in_full || (verdict.kind == Kind::kMissing && verdict.confidence != Confidence::kCertain))
        suspects[process->path] = depth;
    }
    // Those that a lone caller waits for may be waiting in something that is not recorded.
    for (const Wait& wait : verdict.waits) {
      for (const int rank : wait.awaited) {
        const Process* process = job.ProcessOfRank(rank);
        if (in_full && verdict.kind == Kind::kMissing && process != nullptr && is_silent(*process))
          suspects.try_emplace(process->path, InspectionDepth::kOwnStacks);
      }
    }
  } else if (in_trouble || verdict.kind == Kind::kIdle) {
    // Only the ranks' stacks can tell a standstill from a job that has nothing to do.
    const bool needs_stacks = verdict.kind == Kind::kIdle && !in_full;
    for (const Process& process : job.processes) {
      if (is_silent(process))
        suspects[process.path] = needs_stacks ? InspectionDepth::kOwnStacks : depth;
    }
  }
  return in_trouble;
}

bool HasMovedSinceSampled(const Process& process) {
  const Evidence now = SegmentReader().Read({process.path}, SegmentDetail::kCounters);
  return now.processes.empty() || ProgressCount(now.processes.front()) != ProgressCount(process);
}

void InspectChosen(Evidence& evidence, const Suspects& suspects, const ProcessTable& table) {
  std::vector<InspectionTarget> targets;
  std::vector<Process*> processes;
  for (Process& process : evidence.processes) {
    const auto chosen = suspects.find(process.path);
    if (chosen == suspects.end() || process.ended()) continue;
    if (const auto pid = table.Find(process)) {
      targets.push_back({.pid = *pid, .depth = chosen->second});
      processes.push_back(&process);
    } else if (chosen->second == InspectionDepth::kChildrenToo) {
      process.losses.emplace_back(
          "the current stack was not read, as the process is not visible from here; run ncclspy in "
          "its container or on the host");
    }
  }
  std::vector<InspectionResult> results = InspectProcesses(targets, table);
  for (size_t i = 0; i < results.size(); ++i) {
    Process& process = *processes[i];
    Inspection& inspection = results[i].inspection;
    if (inspection.in_cuda_synchronize && HasMovedSinceSampled(process)) {
      inspection.in_cuda_synchronize = false;
    }
    process.inspection = std::move(inspection);
    process.losses.insert(process.losses.end(), results[i].losses.begin(), results[i].losses.end());
  }
}

}  // namespace

void InspectSuspects(Evidence& evidence, const DiagnosisOptions& diagnosis,
                     const SuspectOptions& options) {
  const ProcessTable table;
  std::vector<Job> jobs = JoinJobs({.processes = evidence.processes});
  if (std::ranges::none_of(jobs, HasLiveProcess) || std::ranges::any_of(jobs, HasUnseenRank)) {
    const size_t recorded = evidence.processes.size();
    AddUnstartedRanks(evidence, table, options);
    if (evidence.processes.size() > recorded) jobs = JoinJobs({.processes = evidence.processes});
  }
  Suspects suspects;
  std::vector<const Job*> troubled;
  for (const Job& job : jobs) {
    // The host's present state says little of older jobs that have ended.
    if (ChooseSuspects(job, diagnosis, options.verdict_only, suspects) &&
        (troubled.empty() || HasLiveProcess(job)))
      troubled.push_back(&job);
  }
  InspectChosen(evidence, suspects, table);
  if (!options.verdict_only)
    evidence.Append({.events = HostEvents(troubled, table, options.baseline)});
}

}  // namespace ncclspy
