#include "collector/analysis/join/jobs.h"

#include <algorithm>
#include <map>
#include <string>
#include <tuple>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_cat.h"
#include "collector/analysis/join/grouping.h"
#include "collector/analysis/join/ranks.h"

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
      if (is_new) job.communicators.push_back({.id = memberships[m].id});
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
  for (Communicator& communicator : job.communicators) {
    communicator.name = job.MembershipOf(communicator.members.front()).name;
    if (!has_world && communicator.size == std::ssize(job.ranks)) {
      has_world = true;
      // PyTorch's name for its default group is the counter's first value.
      if (communicator.name.empty() || communicator.name == "0") communicator.name = "world";
    }
    if (communicator.name.empty()) communicator.name = communicator.id.substr(0, kShortId);
    if (communicator.name.empty()) communicator.name = "unnamed";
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
  if (widest != job.communicators.end()) return widest->id.substr(0, kShortId);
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
  JoinCommunicators(job);
  AssignRanks(job);
  NameCommunicators(job);
  job.id = IdOf(job);
  return job;
}

// One process per rank: its latest dump, with the host and pid that a log adds, or else its log.
// Both name a process group alike.
std::vector<Process> MergeDumps(std::vector<Process> dumps, const std::vector<Process>& logged) {
  std::map<int, Process> by_rank;
  std::vector<Process> merged;
  for (Process& dump : dumps) {
    if (dump.launch.torch.rank < 0) {
      merged.push_back(std::move(dump));
      continue;
    }
    const auto [at, is_new] = by_rank.try_emplace(dump.launch.torch.rank);
    if (is_new || dump.sampled > at->second.sampled) at->second = std::move(dump);
  }
  for (const Process& process : logged) {
    const auto dump = by_rank.find(process.launch.torch.rank);
    if (dump != by_rank.end()) {
      dump->second.host = process.host;
      dump->second.pid = process.pid;
    } else if (process.launch.torch.rank >= 0) {
      merged.push_back(process);
    }
  }
  for (auto& [rank, dump] : by_rank) merged.push_back(std::move(dump));
  return merged;
}

// Gives each event and each gap to the jobs that it concerns. `jobs` has the newest first.
void ShareOutReports(const Evidence& evidence, std::vector<Job>& jobs) {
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
    const Job* own = event.job_of_process == 0 ? jobs.data() : job_of(event.job_of_process);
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

  // Segments name communicators their own way, so where there are any, calls come from them alone.
  std::vector<Job> jobs;
  if (by_source.contains(Source::kSegment)) {
    for (auto& group : GroupIntoJobs(std::move(by_source[Source::kSegment]))) {
      jobs.push_back(MakeJob(std::move(group)));
    }
  } else if (by_source.contains(Source::kFlightRecorder)) {
    std::map<std::string, std::vector<Process>> runs;
    for (Process& dump : by_source[Source::kFlightRecorder])
      runs[dump.launch.job_id].push_back(std::move(dump));
    if (runs.size() > 1) by_source[Source::kLog].clear();
    for (auto& [id, dumps] : runs)
      jobs.push_back(MakeJob(MergeDumps(std::move(dumps), by_source[Source::kLog])));
  } else if (by_source.contains(Source::kLog) || !evidence.events.empty()) {
    jobs.push_back(MakeJob(std::move(by_source[Source::kLog])));
  }
  std::ranges::stable_sort(jobs, std::greater<>(), &Job::started_unix);
  ShareOutReports(evidence, jobs);

  std::map<std::pair<std::string, int>, int> uses;
  for (Job& job : jobs) {
    if (const int use = ++uses[{job.id, job.attempt}]; use > 1) absl::StrAppend(&job.id, "~", use);
  }
  return jobs;
}

std::string SharedId(const Job& job) { return job.id.substr(0, job.id.find('~')); }

}  // namespace ncclspy
