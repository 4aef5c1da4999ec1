#include "collector/operate/gather.h"

#include <unistd.h>

#include <algorithm>
#include <mutex>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "collector/base/concurrently.h"
#include "collector/base/files.h"
#include "collector/base/subprocess.h"
#include "collector/model/wording.h"
#include "collector/operate/gather/transports.h"
#include "collector/sources/snapshot/snapshot.h"

namespace ncclspy {
namespace {

// Each takes three descriptors here, and a step or a connection in the cluster.
constexpr size_t kMostNodesAtOnce = 128;
constexpr size_t kLongestLoginBanner = 64 << 10;

class GatherProgress {
 public:
  explicit GatherProgress(size_t nodes) : nodes_(nodes) { Show(); }
  ~GatherProgress() { Print("\r\033[K"); }

  void Count(bool failed) {
    const std::scoped_lock lock(mutex_);
    ++(failed ? failed_ : answered_);
    Show();
  }

 private:
  static void Print(const std::string& text) {
    if (isatty(STDERR_FILENO) != 0) WriteAll(STDERR_FILENO, text).IgnoreError();
  }
  void Show() const {
    Print(absl::StrCat("\rGathering: ", answered_, " of ", Counted(nodes_, "node"), " answered",
                       failed_ > 0 ? absl::StrCat(", ", failed_, " failed") : ""));
  }

  std::mutex mutex_;
  size_t nodes_;
  size_t answered_ = 0;
  size_t failed_ = 0;
};

// A shell's start-up files may print before the snapshot does.
std::string_view FromSnapshotOn(std::string_view output) {
  for (size_t start = 0; start < std::min(output.size(), kLongestLoginBanner); ++start) {
    if (LooksLikeSnapshot(output.substr(start))) return output.substr(start);
  }
  return {};
}

absl::StatusOr<Evidence> FetchSnapshot(const RemoteNode& node, Nanos timeout) {
  const auto result = RunProgram(node.command, {.timeout = timeout});
  if (!result.ok()) return result.status();
  if (result->timed_out) {
    return absl::DeadlineExceededError(
        absl::StrCat("no answer within ", FormatDuration(timeout), "; --timeout allows more"));
  }
  // Its exit status tells that node's own verdict, so only the output counts.
  const std::string_view snapshot = FromSnapshotOn(result->output);
  if (snapshot.empty()) {
    constexpr int kCommandNotFound = 127;
    const bool not_found = result->status == kCommandNotFound ||
                           result->errors.find("executable file not found") != std::string::npos;
    return absl::UnavailableError(absl::StrCat(
        result->Failure(), not_found ? "; give its path there with --remote-command" : ""));
  }
  Evidence evidence = DecodeSnapshots(snapshot, node.name);
  if (!node.slurm_jobs.empty()) {
    std::erase_if(evidence.processes, [&](const Process& process) {
      return std::ranges::count(node.slurm_jobs, process.launch.job_id) == 0;
    });
  }
  if (evidence.processes.empty()) {
    evidence.processes_by_gap.clear();  // What could not be read there may be the job's.
    evidence.gaps.push_back(absl::StrCat(Capitalised(node.name), " has no segments of the job."));
  }
  return evidence;
}

}  // namespace

absl::StatusOr<Evidence> Gather(const GatherOptions& options, const DiagnosisOptions& diagnosis) {
  std::vector<std::string> arguments = {
      "--node", "--all", absl::StrCat("--stall-after=", ToSeconds(diagnosis.stall_after)), "--save",
      "-"};
  if (!options.inspect) arguments.emplace_back("--no-inspect");
  const auto nodes = ListRemoteNodes(options, arguments);
  if (!nodes.ok()) return nodes.status();

  std::vector<absl::StatusOr<Evidence>> answers(nodes->size());
  {
    GatherProgress progress(nodes->size());
    WaitOnEach(nodes->size(), kMostNodesAtOnce, [&](size_t i) {
      answers[i] = FetchSnapshot((*nodes)[i], FromSeconds(options.timeout_seconds));
      progress.Count(!answers[i].ok());
    });
  }

  Evidence evidence;
  for (size_t i = 0; i < answers.size(); ++i) {
    if (answers[i].ok()) {
      evidence.Append(*std::move(answers[i]));
    } else {
      evidence.gaps.push_back(absl::StrCat(Capitalised((*nodes)[i].name), " could not be read (",
                                           answers[i].status().message(), ")."));
    }
  }
  if (!evidence.processes.empty()) return evidence;
  evidence.gaps.resize(std::min<size_t>(evidence.gaps.size(), 5));
  return absl::UnavailableError(absl::StrCat("nothing was gathered from ",
                                             Counted(nodes->size(), "node"), ". ",
                                             absl::StrJoin(evidence.gaps, " ")));
}

}  // namespace ncclspy
