#include "collector/analysis/join/jobs.h"

#include <algorithm>
#include <map>
#include <set>
#include <string>
#include <tuple>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_cat.h"
#include "collector/analysis/join/expand_transfers.h"
#include "collector/analysis/join/fold_events.h"
#include "collector/analysis/join/grouping.h"
#include "collector/analysis/join/merge_sources.h"
#include "collector/analysis/join/ranks.h"
#include "collector/analysis/join/silence.h"
#include "collector/analysis/join/weigh_events.h"
#include "collector/model/digests.h"
#include "collector/model/queries.h"

namespace ncclspy {
namespace {

constexpr size_t kShortId = 8;

// The size that most members state.
int AgreedSize(const Job& job, const Communicator& communicator) {
  std::map<int, int> votes;
  for (const Member& member : communicator.members) {
    if (const int size = job.MembershipOf(member).size; size > 0) ++votes[size];
  }
  const auto best =
      std::ranges::max_element(votes, {}, [](const auto& vote) { return vote.second; });
  return best == votes.end() ? 0 : best->first;
}

void JoinCommunicators(Job& job) {
  absl::flat_hash_map<std::string, int> by_id;
  job.seats.resize(job.processes.size());
  for (int p = 0; p < std::ssize(job.processes); ++p) {
    const auto& memberships = job.processes[p].memberships;
    for (int m = 0; m < std::ssize(memberships); ++m) {
      const auto [at, is_new] = by_id.try_emplace(memberships[m].id, job.communicators.size());
      if (is_new)
        job.communicators.push_back({.id = memberships[m].id, .backend = memberships[m].backend});
      job.communicators[at->second].members.push_back({.process = p, .membership = m});
      job.seats[p].push_back({.communicator = at->second});
    }
  }
  for (Communicator& communicator : job.communicators) {
    std::ranges::stable_sort(communicator.members, {},
                             [&](const Member& member) { return job.MembershipOf(member).rank; });
    communicator.size = AgreedSize(job, communicator);
  }
}

void NameCommunicators(Job& job) {
  bool has_world = false;
  int unnamed = 0;
  for (Communicator& communicator : job.communicators) {
    communicator.name = job.MembershipOf(communicator.members.front()).name;
    if (communicator.backend == Backend::kStore) communicator.name = kStoreId;
    if (!has_world && communicator.backend == Backend::kNccl &&
        communicator.size == std::ssize(job.ranks)) {
      has_world = true;
      // PyTorch's name for its default group is the counter's first value.
      if (communicator.name.empty() || communicator.name == "0") communicator.name = "world";
    }
    if (!communicator.name.empty()) continue;
    // Readers of logs and dumps make up ids such as "pg:3" and "timeout:600000".
    const std::string& id = communicator.id;
    communicator.name =
        id.starts_with("pg:") ? "group " + id.substr(3, std::min(id.find(':', 3) - 3, kShortId))
        : id.empty() || id.find(':') != id.npos ? absl::StrCat("unnamed ", ++unnamed)
                                                : id.substr(0, kShortId);
  }
}

// Equal on every node of the job, from that node's processes alone, if it has a launcher or a
// communicator of all ranks.
std::string IdOf(const Job& job) {
  if (job.processes.empty()) return "log";
  const Process& first = job.processes.front();
  if (!first.launch.job_id.empty()) return first.launch.job_id;
  if (!first.launch.master.empty()) return first.launch.master;
  if (first.source != Source::kSegment) return first.source == Source::kLog ? "log" : "dumps";
  // The first communicator may well be one node's own.
  const auto widest = std::ranges::max_element(job.communicators, {}, &Communicator::size);
  if (widest != job.communicators.end() && widest->backend == Backend::kNccl)
    return widest->id.substr(0, kShortId);
  return absl::StrCat(first.host, ":", first.pid);
}

Job MakeJob(std::vector<Process> processes) {
  Job job{.processes = std::move(processes)};
  std::ranges::stable_sort(job.processes, {}, [](const Process& p) {
    return std::tuple<int, const std::string&, int>(FirstClaim(p.launch).rank, p.host, p.pid);
  });
  for (const Process& process : job.processes) {
    job.attempt = std::max(job.attempt, process.launch.restart_count);
    const Nanos started = process.started + process.unix_offset;
    if (process.started != 0 && (job.started_unix == 0 || started < job.started_unix)) {
      job.started_unix = started;
    }
  }
  std::ranges::for_each(job.processes, AddDigests);
  JoinCommunicators(job);
  AssignRanks(job);
  NameCommunicators(job);
  ExpandToTransfers(job);
  job.id = IdOf(job);
  return job;
}

void Rejoin(std::vector<Process> more, Job& job) {
  MergeSource(std::move(more), job);
  Job joined = MakeJob(std::move(job.processes));
  joined.id = job.id;
  joined.started_unix = job.started_unix;
  joined.gaps = std::move(job.gaps);
  job = std::move(joined);
}

// Each run's dumps join the job during which they were written, or else are a job of their own.
void AddDumps(std::vector<Process> dumps, std::vector<Job>& jobs) {
  std::ranges::stable_sort(dumps, std::greater<>(), &Process::sampled);
  std::map<std::string, std::vector<Process>> runs;
  std::set<std::pair<std::string, int>> taken;
  size_t superseded = 0;
  for (Process& dump : dumps) {
    const int rank = dump.launch.torch.rank;
    const bool is_latest = rank < 0 || taken.emplace(dump.launch.job_id, rank).second;
    superseded += !is_latest;
    if (is_latest) runs[dump.launch.job_id].push_back(std::move(dump));
  }
  const size_t recorded = jobs.size();
  for (auto& [id, run] : runs) {
    size_t own = 0;
    while (own < recorded && !AreDumpsOf(jobs[own], run)) ++own;
    if (own < recorded) {
      Rejoin(std::move(run), jobs[own]);
      continue;
    }
    for (size_t other = 0; other < recorded; ++other)
      jobs[other].gaps.emplace_back(
          "Some dumps are of another run, by their times or size. They are a job of their own.");
    jobs.push_back(MakeJob(std::move(run)));
  }
  for (Job& job : jobs) {
    if (superseded > 0)
      job.gaps.emplace_back("Of several dumps of one rank, only the latest was used.");
  }
}

// Returns the job that the log is of: the one with its pids, or else the newest.
Job& AddLog(std::vector<Process> logged, const std::vector<Event>& events, std::vector<Job>& jobs) {
  const std::string gap = logged.empty() ? "" : MarkSilentRanks(logged, WeighEvents(events, {}));
  const auto shared_pids = [&](const Job& job) { return CountSharedPids(job, logged); };
  const bool is_alone = jobs.empty();
  Job& job = is_alone ? jobs.emplace_back()
                      : *std::ranges::max_element(
                            jobs, {}, [&](const Job& j) { return std::max(shared_pids(j), 0); });
  if (is_alone) {
    job = MakeJob(std::move(logged));
  } else if (!logged.empty() && shared_pids(job) >= (jobs.size() == 1 ? 0 : 1)) {
    Rejoin(std::move(logged), job);
  } else if (std::ranges::any_of(logged, [](const Process& p) { return !p.memberships.empty(); })) {
    job.gaps.emplace_back(
        "The log's calls were not used, as its pids and size do not show that it is of this run.");
  }
  if (!gap.empty()) job.gaps.push_back(gap);
  return job;
}

// Gives each event and each gap to the jobs that it concerns. `jobs` has the newest first.
void ShareOutReports(const Evidence& evidence, const Job& logged, std::vector<Job>& jobs) {
  absl::flat_hash_map<uint64_t, const Job*> job_by_process;
  if (!evidence.events.empty() || !evidence.processes_by_gap.empty()) {
    for (const Job& job : jobs) {
      for (const Process& process : job.processes) job_by_process[KeyOf(process)] = &job;
    }
  }
  const auto job_of = [&](uint64_t process) {
    const auto found = job_by_process.find(process);
    return found == job_by_process.end() ? nullptr : found->second;
  };
  for (const Event& event : evidence.events) {
    const Job* own = event.job_of_process == 0 ? &logged : job_of(event.job_of_process);
    if (own == nullptr) continue;
    for (Job& job : jobs) {
      const bool is_earlier_attempt = &job > own && job.id == own->id && job.attempt < own->attempt;
      if (&job == own || (event.covers_earlier_attempts && is_earlier_attempt))
        job.events.push_back(event);
    }
  }

  absl::flat_hash_map<std::string, absl::flat_hash_set<const Job*>> jobs_by_gap;
  for (const auto& [gap, processes] : evidence.processes_by_gap) {
    for (const uint64_t process : processes) jobs_by_gap[gap].insert(job_of(process));
  }
  for (const std::string& gap : evidence.gaps) {
    const auto concerned = jobs_by_gap.find(gap);
    for (Job& job : jobs) {
      if (concerned == jobs_by_gap.end() || concerned->second.contains(&job))
        job.gaps.push_back(gap);
    }
  }
}

}  // namespace

std::vector<Job> JoinJobs(Evidence evidence) {
  std::map<Source, std::vector<Process>> by_source;
  for (Process& process : evidence.processes)
    by_source[process.source].push_back(std::move(process));
  evidence.processes = {};

  std::vector<Job> jobs;
  for (auto& group : GroupIntoJobs(std::move(by_source[Source::kSegment])))
    jobs.push_back(MakeJob(std::move(group)));
  std::ranges::stable_sort(jobs, std::greater<>(), &Job::started_unix);
  AddDumps(std::move(by_source[Source::kFlightRecorder]), jobs);
  std::ranges::stable_sort(jobs, std::greater<>(), &Job::started_unix);
  if (jobs.empty() && by_source[Source::kLog].empty() && evidence.events.empty()) return {};
  const Job& logged = AddLog(std::move(by_source[Source::kLog]), evidence.events, jobs);
  std::ranges::sort(evidence.gaps);
  ShareOutReports(evidence, logged, jobs);
  for (Job& job : jobs)
    job.events = FoldEvents(WeighEvents(std::move(job.events), job.processes), job.gaps);

  std::map<std::pair<std::string, int>, int> uses;
  for (Job& job : jobs) {
    if (const int use = ++uses[{job.id, job.attempt}]; use > 1) absl::StrAppend(&job.id, "~", use);
  }
  return jobs;
}

std::string SharedId(const Job& job) { return job.id.substr(0, job.id.find('~')); }

}  // namespace ncclspy
