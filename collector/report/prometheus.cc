// Metrics for node_exporter's textfile collector. `job` and `instance` are Prometheus's own labels,
// and the textfile collector rejects timestamps, hence `job_id` and the collection time's gauge.
#include <algorithm>
#include <map>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "collector/report/formats.h"
#include "collector/report/safe_text.h"

namespace ncclspy {
namespace {

constexpr size_t kMostJobsInMetrics = 64;
constexpr size_t kLongestLabel = 80;

struct LabelledJob {
  const DiagnosedJob* diagnosed;
  std::string labels;
};

bool HasLiveRank(const Job& job) {
  return std::ranges::count(job.processes, Liveness::kAlive, &Process::liveness) > 0;
}

// Jobs that still run are kept first when there are too many.
std::vector<LabelledJob> LabelJobs(std::span<const DiagnosedJob> jobs) {
  std::vector<LabelledJob> labelled;
  std::map<std::pair<std::string, int>, int> uses;
  for (const DiagnosedJob& diagnosed : jobs) labelled.push_back({&diagnosed});
  std::ranges::stable_partition(labelled,
                                [](auto& job) { return HasLiveRank(job.diagnosed->job); });
  labelled.resize(std::min(labelled.size(), kMostJobsInMetrics));
  for (auto& [diagnosed, labels] : labelled) {
    const Job& job = diagnosed->job;
    std::string id = Clipped(TerminalSafe(job.id), kLongestLabel);
    // A repeated series would make node_exporter drop the whole file.
    while (const int earlier = uses[{id, job.attempt}]++) absl::StrAppend(&id, "~", earlier + 1);
    labels = absl::StrCat("job_id=\"", absl::StrReplaceAll(id, {{"\\", "\\\\"}, {"\"", "\\\""}}),
                          "\",attempt=\"", job.attempt, "\"");
  }
  return labelled;
}

class Metrics {
 public:
  void Declare(const char* name, const char* type, const char* help) {
    name_ = absl::StrCat("ncclspy_", name);
    absl::StrAppend(&text_, "# HELP ", name_, " ", help, "\n# TYPE ", name_, " ", type, "\n");
  }
  void Sample(const std::string& labels, double value) {
    absl::StrAppendFormat(&text_, "%s%s %.15g\n", name_, labels.empty() ? "" : "{" + labels + "}",
                          value);
  }
  // One sample for each value of an enumeration, so that no series comes and goes.
  template <typename Enum>
  void SamplePer(const std::string& labels, const char* label, Enum last, const auto& value_of) {
    for (int i = 0; i <= static_cast<int>(last); ++i) {
      const auto value = static_cast<Enum>(i);
      Sample(absl::StrCat(labels, ",", label, "=\"", Name(value), "\""), value_of(value));
    }
  }
  const std::string& text() const { return text_; }

 private:
  std::string text_;
  std::string name_;
};

size_t CountRanksInState(const Job& job, Liveness state) {
  return std::ranges::count(job.ranks, state, [&](const Rank& rank) {
    return rank.process < 0 ? Liveness::kUnseen : job.processes[rank.process].liveness;
  });
}

uint64_t CountCollectives(const Job& job) {
  uint64_t total = 0;
  for (const Process& process : job.processes) {
    for (const Membership& membership : process.memberships) total += membership.collectives.issued;
  }
  return total;
}

}  // namespace

std::string PrometheusReport(std::span<const DiagnosedJob> all_jobs, const ReportOptions& options) {
  const std::vector<LabelledJob> jobs = LabelJobs(all_jobs);
  Metrics metrics;
  metrics.Declare("collection_timestamp_seconds", "gauge", "When the collector last ran.");
  metrics.Sample("", ToSeconds(options.collected_unix));
  metrics.Declare("jobs", "gauge", "Jobs found, also those beyond the 64 that get metrics.");
  metrics.Sample("", all_jobs.size());

  metrics.Declare("job_verdict", "gauge", "1 for the kind of the job's verdict, else 0.");
  for (const LabelledJob& job : jobs) {
    metrics.SamplePer(job.labels, "kind", Kind::kUnknown,
                      [&](Kind kind) { return kind == job.diagnosed->diagnosis.verdict.kind; });
  }
  metrics.Declare("job_wait_seconds", "gauge", "For how long ranks have been kept waiting.");
  for (const auto& [job, labels] : jobs) {
    metrics.Sample(labels, ToSeconds(job->diagnosis.verdict.waited));
  }
  metrics.Declare("job_culprit_rank", "gauge", "The lowest rank to blame, or -1 for none.");
  for (const auto& [job, labels] : jobs) {
    const std::vector<int>& culprits = job->diagnosis.verdict.culprits;
    metrics.Sample(labels, culprits.empty() ? -1 : culprits.front());
  }
  metrics.Declare("job_ranks", "gauge", "The job's ranks in each state.");
  for (const LabelledJob& job : jobs) {
    metrics.SamplePer(job.labels, "state", Liveness::kUnseen,
                      [&](Liveness state) { return CountRanksInState(job.diagnosed->job, state); });
  }
  metrics.Declare("job_findings", "gauge", "The job's findings of each severity.");
  for (const LabelledJob& job : jobs) {
    metrics.SamplePer(job.labels, "severity", Severity::kInfo, [&](Severity severity) {
      return std::ranges::count(job.diagnosed->diagnosis.findings, severity, &Finding::severity);
    });
  }
  metrics.Declare("job_collectives_total", "counter", "Collectives issued by the ranks seen.");
  for (const auto& [job, labels] : jobs) metrics.Sample(labels, CountCollectives(job->job));
  metrics.Declare("job_lost_fraction", "gauge",
                  "The share of its time that the job loses to its slowdown's pattern, else 0.");
  for (const LabelledJob& job : jobs) {
    const std::optional<Slowdown>& slowdown = job.diagnosed->diagnosis.slowdown;
    metrics.SamplePer(job.labels, "pattern", Slowdown::kSlowLink, [&](Slowdown::Pattern pattern) {
      return slowdown && slowdown->pattern == pattern ? slowdown->lost_fraction : 0;
    });
  }
  metrics.Declare("job_slow_rank", "gauge", "The lowest rank that the slowdown names, or -1.");
  for (const auto& [job, labels] : jobs) {
    const std::optional<Slowdown>& slowdown = job->diagnosis.slowdown;
    metrics.Sample(labels, slowdown && !slowdown->ranks.empty() ? slowdown->ranks.front() : -1);
  }
  return metrics.text();
}

}  // namespace ncclspy
