#include "collector/operate/watch/watch_command.h"

#include <unistd.h>

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "collector/base/clock.h"
#include "collector/model/wording.h"
#include "collector/operate/activity.h"
#include "collector/operate/collect.h"
#include "collector/operate/exit_status.h"
#include "collector/operate/inspect_suspects.h"
#include "collector/operate/watch/watch_view.h"
#include "collector/report/report.h"
#include "collector/sources/live/procfs.h"
#include "collector/sources/segment/reader.h"

namespace ncclspy {
namespace {

class NodeViewer {
 public:
  explicit NodeViewer(const WatchOptions& options)
      : options_(options), diagnosis_{.stall_after = FromSeconds(options.stall_after)} {}

  WatchView View() {
    Evidence evidence = reader_.ReadNode();
    if (!options_.no_inspect) AddInspections(evidence);
    std::vector<DiagnosedJob> jobs = DiagnoseJobs(std::move(evidence), diagnosis_);
    std::erase_if(jobs, [&](const DiagnosedJob& j) { return !j.job.id.starts_with(options_.job); });
    if (jobs.empty()) {
      return {.about =
                  absl::StrCat("Waiting for ", options_.job.empty() ? "a job" : "job ",
                               options_.job, " to call NCCL under the preload (segments go to ",
                               SegmentFolders().front(), ").")};
    }
    const auto live =
        std::ranges::find_if(jobs, [](const DiagnosedJob& j) { return HasLiveProcess(j.job); });
    const DiagnosedJob& shown = live != jobs.end() ? *live : jobs.front();
    std::string about = absl::StrCat("job ", shown.job.id, " on ", OwnHostName());
    if (shown.job.attempt > 0) absl::StrAppend(&about, ", restart ", shown.job.attempt);
    if (jobs.size() > 1) {
      absl::StrAppend(&about, "; --job picks from ", Counted(jobs.size() - 1, "other"));
    }
    return {shown.diagnosis.verdict, about, tables_.Make(shown), shown.diagnosis.slowdown};
  }

 private:
  // Silent ranks are looked at only now and then. What was found holds until they make a call.
  void AddInspections(Evidence& evidence) {
    const auto key = [](const Process& process) {
      return std::pair(process.path, ProgressCount(process));
    };
    const auto is_due = [&](const Process& process) {
      return !process.ended() && SilenceOf(process) >= diagnosis_.stall_after &&
             (!inspected_.contains(key(process)) || SteadyNow() >= next_inspection_);
    };
    if (std::ranges::any_of(evidence.processes, is_due)) {
      Evidence copy = evidence;
      InspectSuspects(copy, diagnosis_, {.verdict_only = true});
      next_inspection_ = SteadyNow() + 30 * kSecond;
      inspected_.clear();
      for (const Process& process : copy.processes) {
        if (SilenceOf(process) >= diagnosis_.stall_after)
          inspected_[key(process)] = process.inspection;
      }
    }
    for (Process& process : evidence.processes) {
      const auto known = inspected_.find(key(process));
      if (known != inspected_.end() && !process.ended()) process.inspection = known->second;
    }
  }

  const WatchOptions& options_;
  DiagnosisOptions diagnosis_;
  SegmentReader reader_;
  RankTableMaker tables_;
  std::map<std::pair<std::string, uint64_t>, std::optional<Inspection>> inspected_;
  Nanos next_inspection_ = 0;
};

int ExitStatusOfView(const WatchView& view) {
  if (!view.verdict) return kExitNoVerdict;
  return IsFault(view.verdict->kind) ? kExitFault : kExitNoFault;
}

int WatchOnScreen(const WatchOptions& options) {
  NodeViewer viewer(options);
  Screen screen(TextOptionsFor(STDOUT_FILENO).colour);
  for (size_t scroll = 0;;) {
    const WatchView view = viewer.View();
    const Nanos next = SteadyNow() + FromSeconds(options.interval);
    do {
      const Screen::Size size = Screen::CurrentSize();
      screen.Draw(LayOutScreen(view, size, scroll));
      const Key key = screen.AwaitKey(next - SteadyNow());
      const size_t step = key == Key::kPageUp || key == Key::kPageDown ? size.rows / 2 : 1;
      if (key == Key::kQuit) return ExitStatusOfView(view);
      if (key == Key::kUp || key == Key::kPageUp) scroll -= std::min(scroll, step);
      if (key == Key::kDown || key == Key::kPageDown) scroll += step;
    } while (SteadyNow() < next);
  }
}

absl::StatusOr<int> WatchInLines(const WatchOptions& options) {
  NodeViewer viewer(options);
  for (int shown = 1;; ++shown) {
    const WatchView view = viewer.View();
    const std::string time = absl::FormatTime("%H:%M:%S", absl::Now(), absl::LocalTimeZone());
    if (auto written = WriteOutput("-", PlainLines(view, time)); !written.ok()) return written;
    if (shown == options.count) return ExitStatusOfView(view);
    SleepFor(FromSeconds(options.interval));
  }
}

}  // namespace

absl::StatusOr<int> Watch(const WatchOptions& options) {
  if (options.interval < 0.05 || options.interval > 86400) {
    return absl::InvalidArgumentError("--interval must be from 0.05 to 86400 seconds.");
  }
  const bool on_screen =
      isatty(STDOUT_FILENO) != 0 && OwnVariable("TERM") != "dumb" && options.count == 0;
  return on_screen ? WatchOnScreen(options) : WatchInLines(options);
}

}  // namespace ncclspy
