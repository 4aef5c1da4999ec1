#include "collector/operate/clean_command.h"

#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <set>

#include "absl/strings/str_cat.h"
#include "collector/analysis/join/jobs.h"
#include "collector/base/files.h"
#include "collector/model/wording.h"
#include "collector/operate/activity.h"
#include "collector/operate/exit_status.h"
#include "collector/operate/own_folder.h"
#include "collector/report/safe_text.h"
#include "collector/sources/segment/reader.h"

namespace ncclspy {
namespace {

// Its size, if it is a plain file of ours in a folder of ours.
std::optional<uint64_t> SizeOfOwnFile(const std::string& path) {
  struct stat file{};
  const bool is_ours = lstat(path.c_str(), &file) == 0 && S_ISREG(file.st_mode) &&
                       file.st_uid == geteuid() && CheckOwnFolder(Path(path).parent_path()).ok();
  return is_ours ? std::optional<uint64_t>(file.st_size) : std::nullopt;
}

}  // namespace

EndedSegments FindEndedSegments() {
  std::vector<std::string> paths = NodeSegments();
  std::erase_if(paths, [](const std::string& path) { return !SizeOfOwnFile(path); });
  Evidence evidence = SegmentReader().Read(paths, SegmentDetail::kCounters);
  EndedSegments ended{.gaps = std::move(evidence.gaps)};
  const std::vector<Job> jobs = JoinJobs({.processes = std::move(evidence.processes)});

  std::set<std::string> live_jobs;
  for (const Job& job : jobs) {
    if (HasLiveProcess(job)) live_jobs.insert(job.id);
  }
  for (const Job& job : jobs) {
    if (live_jobs.contains(job.id)) {
      ended.kept += job.processes.size();
      continue;
    }
    ++ended.jobs;
    for (const Process& process : job.processes) {
      ended.paths.push_back(process.path);
      ended.bytes += SizeOfOwnFile(process.path).value_or(0);
    }
  }
  return ended;
}

absl::StatusOr<int> Clean(bool dry_run) {
  const EndedSegments ended = FindEndedSegments();
  std::string text;
  for (const std::string& path : ended.paths) {
    if (dry_run) {
      absl::StrAppend(&text, TerminalSafe(path), "\n");
    } else if (unlink(path.c_str()) != 0 && errno != ENOENT) {
      return SystemError("cannot remove " + path);
    }
  }
  absl::StrAppend(&text, dry_run ? "Would remove " : "Removed ",
                  Counted(ended.paths.size(), "segment"), " of ", Counted(ended.jobs, "ended job"),
                  ".\n");
  if (ended.kept > 0)
    absl::StrAppend(&text, "Kept ", Counted(ended.kept, "segment"), " of live jobs.\n");
  for (const std::string& gap : ended.gaps)
    absl::StrAppend(&text, "Left alone: ", TerminalSafe(gap), "\n");
  if (absl::Status written = WriteOutput("-", text); !written.ok()) return written;
  return kExitNoFault;
}

}  // namespace ncclspy
