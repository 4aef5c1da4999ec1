#include "collector/operate/collect.h"

#include <algorithm>
#include <map>
#include <set>
#include <tuple>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "collector/analysis/join/jobs.h"
#include "collector/operate/exit_status.h"
#include "collector/sources/segment/reader.h"

namespace ncclspy {
namespace {

bool HasFault(const DiagnosedJob& job) { return IsFault(job.diagnosis.verdict.kind); }

absl::StatusOr<std::string> FindJobId(const std::vector<DiagnosedJob>& jobs,
                                      const std::string& start) {
  std::set<std::string> all, matching;
  for (const DiagnosedJob& diagnosed : jobs) {
    const std::string& id = diagnosed.job.id;
    if (id == start) return id;
    all.insert(id);
    if (id.starts_with(start)) matching.insert(id);
  }
  if (matching.size() == 1) return *matching.begin();
  return absl::NotFoundError(
      matching.empty()
          ? absl::StrCat("there is no job ", start, ". The jobs are: ", absl::StrJoin(all, ", "))
          : absl::StrCat("several jobs start with ", start, ": ", absl::StrJoin(matching, ", ")));
}

// The latest attempt with a fault, else the newest. Attempts count down from the newest to 0; what
// lies beyond is an earlier run under the same id. A number repeats if another node failed each
// time, since each torchrun counts only its own node's failures.
size_t ChooseAttempt(const std::vector<DiagnosedJob>& jobs, const std::string& id) {
  std::vector<size_t> attempts;
  for (size_t i = 0; i < jobs.size(); ++i) {
    const Job& job = jobs[i].job;
    if (attempts.empty() ? job.id != id : SharedId(job) != SharedId(jobs[attempts[0]].job))
      continue;
    if (!attempts.empty()) {
      const int later = jobs[attempts.back()].job.attempt;
      if (later == 0 || job.attempt > later) break;
    }
    if (HasFault(jobs[i])) return i;
    attempts.push_back(i);
  }
  return attempts.front();
}

// Not one whose processes are all children of another job's ranks, as the writers of a checkpoint
// can be. They start last, and have little to say.
const Job& NewestOwnJob(const std::vector<DiagnosedJob>& jobs) {
  std::map<std::tuple<std::string_view, uint64_t, int>, const DiagnosedJob*> job_of_process;
  for (const DiagnosedJob& diagnosed : jobs) {
    for (const Process& process : diagnosed.job.processes)
      job_of_process.try_emplace({process.clock, process.pid_namespace, process.pid}, &diagnosed);
  }
  const auto own = std::ranges::find_if_not(jobs, [&](const DiagnosedJob& diagnosed) {
    return std::ranges::all_of(diagnosed.job.processes,
                               [&](const Process& process) {
                                 const auto parent = job_of_process.find(
                                     {process.clock, process.pid_namespace, process.parent_pid});
                                 return process.parent_pid != 0 && parent != job_of_process.end() &&
                                        parent->second != &diagnosed &&
                                        (HasFault(*parent->second) || !HasFault(diagnosed));
                               }) &&
           !diagnosed.job.processes.empty();
  });
  return (own != jobs.end() ? *own : jobs.front()).job;
}

}  // namespace

absl::StatusOr<ChosenJobs> ChooseJobs(std::vector<DiagnosedJob> jobs, const JobChoice& choice) {
  if (jobs.empty()) return absl::NotFoundError("the input shows no NCCL job.");
  if (choice.all) return ChosenJobs{.reported = std::move(jobs)};
  const absl::StatusOr<std::string> id =
      choice.id.empty() ? NewestOwnJob(jobs).id : FindJobId(jobs, choice.id);
  if (!id.ok()) return id.status();
  const auto chosen = jobs.begin() + ChooseAttempt(jobs, *id);
  ChosenJobs result;
  result.reported.push_back(std::move(*chosen));
  jobs.erase(chosen);
  result.others = std::move(jobs);
  return result;
}

int ExitStatusOf(const std::vector<DiagnosedJob>& jobs) {
  return std::ranges::any_of(jobs, HasFault) ? kExitFault : kExitNoFault;
}

std::string ExplainNoSegments() {
  return absl::StrCat("no segments in ", absl::StrJoin(SegmentFolders(), " or "),
                      R"(. Likely reasons:
  - The job was not preloaded. Start it with `ncclspy run -- COMMAND` or LD_PRELOAD=$(ncclspy lib).
  - It has not called NCCL or init_process_group yet, or NCCLSPY_DISABLE=1 is set.
  - It runs as another user, in another container or with another NCCLSPY_DIR. Run this command
    there, or pass that folder as a PATH.
  - Its NCCL is statically linked, which hides the calls. `ncclspy doctor PROGRAM` checks.
  - It has ended, and its container or scheduler wiped /dev/shm. Pass its snapshot or log as a PATH.)");
}

}  // namespace ncclspy
