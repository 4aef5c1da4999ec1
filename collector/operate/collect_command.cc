#include "collector/operate/collect_command.h"

#include <unistd.h>

#include <csignal>
#include <filesystem>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "collector/base/files.h"
#include "collector/model/wording.h"
#include "collector/operate/collect.h"
#include "collector/operate/collect_progress.h"
#include "collector/operate/gather.h"
#include "collector/operate/inspect_suspects.h"
#include "collector/report/report.h"
#include "collector/sources/inputs.h"
#include "collector/sources/segment/reader.h"
#include "collector/sources/snapshot/snapshot.h"

namespace ncclspy {
namespace {

absl::Status CheckCollectOptions(const CollectOptions& options) {
  if (options.choice.all && !options.choice.id.empty()) {
    return absl::InvalidArgumentError("give either --job or --all, not both.");
  }
  if (!options.save.empty() && options.save == options.output) {
    return absl::InvalidArgumentError("--save and -o name the same place. Give each its own.");
  }
  if (options.save == "-" && isatty(STDOUT_FILENO)) {
    return absl::InvalidArgumentError(
        "a snapshot is binary. Redirect the output, or use --save FILE.");
  }
  return absl::OkStatus();
}

Evidence ReadThisNode(const CollectOptions& options) {
  Evidence evidence = SegmentReader().ReadNode();
  const bool is_merged = !options.save.empty() || !options.paths.empty() || options.gather.wanted();
  if (!options.no_inspect)
    InspectSuspects(evidence, options.diagnosis(), {.is_for_other_nodes = is_merged});
  if (evidence.processes.empty()) {
    evidence.events.clear();  // Without a job, the host's errors are nobody's.
    char host[256] = {};
    gethostname(host, sizeof host - 1);
    evidence.gaps.push_back(absl::StrCat("No segment could be read on ", host, "."));
  }
  return evidence;
}

// Whether all the evidence is in files that this command leaves as they are.
bool CanReadAgain(const CollectOptions& options) {
  const auto is_stream = [](const std::string& path) {
    std::error_code ignored;
    return path == "-" || std::filesystem::is_other(path, ignored);
  };
  return !options.reads_node() && !options.gather.wanted() && options.save.empty() &&
         std::ranges::none_of(options.paths, is_stream);
}

Evidence ReadPaths(const CollectOptions& options, bool leaves_detail_on_disk) {
  ReadingProgress progress;
  return ReadInputs(options.paths, {.progress = std::bind_front(&ReadingProgress::Show, &progress),
                                    .leaves_detail_on_disk = leaves_detail_on_disk});
}

absl::StatusOr<Evidence> ReadAllEvidence(const CollectOptions& options) {
  Evidence evidence;
  if (options.reads_node()) evidence = ReadThisNode(options);
  if (options.gather.wanted()) {
    GatherOptions gather = options.gather;
    gather.inspect = !options.no_inspect;
    absl::StatusOr<Evidence> gathered = Gather(gather, options.diagnosis());
    if (!gathered.ok()) return gathered.status();
    evidence.Append(*std::move(gathered));
  }
  evidence.Append(ReadPaths(options, CanReadAgain(options)));
  return evidence;
}

// A running job replaces its snapshots, and a verdict on what is left of one could blame the wrong
// side. So then all are read again, into memory.
std::vector<DiagnosedJob> DiagnoseWhole(Evidence evidence, const CollectOptions& options) {
  const auto lost_detail = [](const DiagnosedJob& diagnosed) {
    return std::ranges::any_of(diagnosed.job.processes, [](const Process& process) {
      return process.packed != nullptr && !process.packed->loss().empty();
    });
  };
  std::vector<DiagnosedJob> jobs = DiagnoseJobs(std::move(evidence), options.diagnosis());
  if (!CanReadAgain(options) || std::ranges::none_of(jobs, lost_detail)) return jobs;
  jobs.clear();
  return DiagnoseJobs(ReadPaths(options, /*leaves_detail_on_disk=*/false), options.diagnosis());
}

absl::Status ExplainNoEvidence(const CollectOptions& options,
                               const std::vector<std::string>& gaps) {
  constexpr size_t kMostGaps = 20;
  std::string message = options.reads_node() && NodeSegments().empty()
                            ? ExplainNoSegments()
                            : "found nothing to give a verdict on.";
  for (size_t i = 0; i < std::min(gaps.size(), kMostGaps); ++i)
    absl::StrAppend(&message, "\n", gaps[i]);
  if (gaps.size() > kMostGaps)
    absl::StrAppend(&message, "\nAnd ", Counted(gaps.size() - kMostGaps, "more problem"), ".");
  return absl::NotFoundError(message);
}

absl::Status WriteCollectReport(const CollectOptions& options,
                                const std::vector<DiagnosedJob>& jobs) {
  if (options.save == "-" && options.output.empty()) return absl::OkStatus();
  const std::string output = options.output.empty() ? "-" : options.output;
  ReportOptions report = output == "-" ? TextOptionsFor(STDOUT_FILENO) : ReportOptions();
  report.format = *ParseFormat(options.format);
  report.all = options.choice.all;
  report.collected_unix = absl::GetCurrentTimeNanos();
  return WriteOutput(output, Report(jobs, report));
}

}  // namespace

absl::StatusOr<int> Collect(const CollectOptions& options) {
  if (absl::Status status = CheckCollectOptions(options); !status.ok()) return status;
  std::signal(SIGXFSZ, SIG_IGN);  // A write beyond the file size limit then fails like any other.
  absl::StatusOr<Evidence> evidence = ReadAllEvidence(options);
  if (!evidence.ok()) return evidence.status();

  // An empty snapshot tells whoever gathers why it is empty, but must not replace a saved one.
  absl::Status saved;
  if (options.save == "-" || (!options.save.empty() && !evidence->empty())) {
    saved = WriteOutput(options.save, EncodeSnapshot(*evidence));
  }
  const auto has_started = [](const Process& process) {
    return process.started != 0 || process.source != Source::kSegment;
  };
  if (evidence->events.empty() && std::ranges::none_of(evidence->processes, has_started)) {
    // Stale metrics would show a job that is gone.
    const absl::Status cleared =
        options.format == "prometheus" ? WriteCollectReport(options, {}) : absl::OkStatus();
    return cleared.ok() ? ExplainNoEvidence(options, evidence->gaps) : cleared;
  }
  std::vector<DiagnosedJob> diagnosed = DiagnoseWhole(*std::move(evidence), options);
  if (diagnosed.empty())
    return absl::NotFoundError("the snapshots are corrupt, or were removed while they were read.");
  absl::StatusOr<ChosenJobs> chosen = ChooseJobs(std::move(diagnosed), options.choice);
  if (!chosen.ok()) return chosen.status();
  const int exit_status = ExitStatusOf(chosen->reported);
  std::vector<DiagnosedJob>& jobs = chosen->reported;
  std::ranges::move(chosen->others, std::back_inserter(jobs));
  saved.Update(WriteCollectReport(options, jobs));
  if (!saved.ok()) return saved;
  return exit_status;
}

}  // namespace ncclspy
