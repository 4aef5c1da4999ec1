#include "collector/operate/run/own_segments.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/time/time.h"
#include "collector/analysis/join/generations.h"
#include "collector/analysis/join/jobs.h"
#include "collector/base/clock.h"
#include "collector/operate/activity.h"
#include "collector/sources/snapshot/snapshot.h"

namespace ncclspy {
namespace {

// Without dots, which separate the parts of a file name.
std::string FileNamePart(std::string text) {
  std::ranges::replace_if(text, [](char c) { return !absl::ascii_isalnum(c) && c != '_'; }, '-');
  return text.substr(0, 80);
}

// Without the attempt: a node whose ranks did not fail does not count a restart. And without a
// launcher there is only the ids of communicators, of which two nodes need not share any.
std::string JobKey(const Job& job, const RunIdentity& identity, const Wrapping& wrapping) {
  std::string key = HasLauncherId(job) ? FileNamePart(SharedId(job)) : "unnamed";
  // The steps of one Slurm job share its id, and may run side by side.
  if (identity.has_siblings) absl::StrAppend(&key, "-", identity.step.substr(0, 6));
  // Nested wrappers have flags of their own, so each level gives its own verdict.
  return wrapping.runs_inside == 0 ? key : absl::StrCat("outer", wrapping.runs_inside, "-", key);
}

LocalJob DescribeLocalJob(const Job& job, const RunIdentity& identity) {
  const Process& first = *std::ranges::min_element(job.processes, {}, &Process::started);
  const std::string began =
      absl::FormatTime("%Y%m%dT%H%M%S", absl::FromUnixNanos(BirthOf(first) + first.unix_offset),
                       absl::UTCTimeZone());
  LocalJob local{.key = JobKey(job, identity, identity.FindAround(first).value_or(Wrapping{})),
                 .has_unseen_ranks = LacksRanks(job),
                 .has_first_rank = job.ranks.empty() || job.ranks.front().process >= 0,
                 .has_started = first.started != 0};
  local.file_prefix = local.key + (HasLauncherId(job) ? "." : "-");
  local.snapshot_name = absl::StrCat(
      local.file_prefix, HasLauncherId(job) ? "" : FileNamePart(SharedId(job)) + ".", job.attempt,
      ".", FileNamePart(first.host), ".", began, "-", first.pid, kSnapshotExtension);
  for (const Process& process : job.processes) {
    local.processes.insert(KeyOf(process));
    local.pulses.push_back({.process = process.path});
    local.wrappers.insert(identity.FindAround(process).value_or(Wrapping{}).wrapper);
  }
  return local;
}

}  // namespace

std::vector<std::string> LocalJob::Paths() const {
  std::vector<std::string> paths;
  paths.reserve(pulses.size());
  for (const Pulse& pulse : pulses) paths.push_back(pulse.process);
  return paths;
}

bool LocalJob::IsAlive() const { return std::ranges::any_of(pulses, &Pulse::alive); }

OwnSegments::OwnSegments(RunIdentity identity)
    : identity_(std::move(identity)), started_(SteadyNow()), late_ranks_(identity_) {}

Evidence OwnSegments::ReadCounters() {
  std::vector<std::string> paths = NodeSegments();
  std::erase_if(paths, [&](const std::string& path) { return ignored_.contains(path); });
  Evidence evidence = reader_.Read(paths, SegmentDetail::kCounters);
  std::erase_if(evidence.processes, [&](const Process& process) {
    // Launchers reuse their job numbers, so a sibling's process must also have lived in our time.
    const std::optional<Wrapping> wrapping = identity_.FindAround(process);
    const bool is_ours = wrapping && (wrapping->wrapper == identity_.wrapper || !process.ended() ||
                                      process.last_alive >= started_);
    if (!is_ours) Ignore(process);
    return !is_ours;
  });
  return evidence;
}

void OwnSegments::Ignore(const Process& process) {
  ignored_.insert(process.path);
  if (!process.ended() || HasFixedIds(process)) return;
  for (const Membership& membership : process.memberships) spent_ids_.insert(membership.id);
}

// The earlier attempt that shows an id to be stale is not a part of this one's evidence.
Evidence OwnSegments::Read(const LocalJob& job, SegmentDetail detail) {
  if (!job.has_started) return {.processes = late_ranks_.Read()};
  Evidence evidence = reader_.Read(job.Paths(), detail);
  for (Process& process : evidence.processes) {
    for (Membership& membership : process.memberships)
      membership.id_is_stale = membership.never_joined() && spent_ids_.contains(membership.id);
  }
  return evidence;
}

const std::vector<LocalJob>& OwnSegments::Poll() {
  Evidence evidence = ReadCounters();
  has_seen_any_ |= !evidence.processes.empty();
  if (!has_seen_any_) evidence.processes = late_ranks_.Read();
  std::map<std::string, Pulse> pulses;
  std::map<std::string, size_t> memberships;
  for (const Process& process : evidence.processes) {
    pulses[process.path] = {process.path, ProgressCount(process), !process.ended(),
                            HasFailed(process)};
    // A rank's number may be known only a moment after its segment is made.
    memberships[process.path] =
        process.memberships.size() + (process.launch.torch.rank >= 0 ? 1 : 0);
  }
  if (memberships != memberships_when_joined_) {
    memberships_when_joined_ = std::move(memberships);
    jobs_.clear();
    for (const Job& job : JoinJobs(std::move(evidence))) {
      if (!job.processes.empty()) jobs_.push_back(DescribeLocalJob(job, identity_));
    }
  }
  for (LocalJob& job : jobs_) {
    for (Pulse& pulse : job.pulses) pulse = pulses.at(pulse.process);
  }
  return jobs_;
}

void OwnSegments::Retire(const LocalJob& job) {
  for (const Pulse& pulse : job.pulses) ignored_.insert(pulse.process);
  for (const Process& process : reader_.Read(job.Paths(), SegmentDetail::kCounters).processes)
    Ignore(process);
}

}  // namespace ncclspy
