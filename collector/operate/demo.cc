#include "collector/operate/demo.h"

#include <unistd.h>

#include <algorithm>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "collector/operate/collect.h"
#include "collector/operate/demo_job.h"
#include "collector/operate/exit_status.h"
#include "collector/operate/run/say.h"
#include "collector/report/report.h"
#include "collector/sources/segment/reader.h"

namespace ncclspy {
namespace {

struct DemoScenario {
  std::string name;
  std::string story;
  std::vector<std::string> variables;
};

// tools/sim/demo/train.cc acts these out. The first is the default.
std::vector<DemoScenario> DemoScenarios() {
  return {
      {"mismatch", "rank 2 fails to save a checkpoint and enters a barrier alone"},
      {"missing", "rank 2 gets stuck loading a batch"},
      {"crashed", "rank 2 is killed, as when memory runs out"},
      {"deadlock", "rank 2 uses two communicators in the opposite order"},
      {"stalled",
       "every rank makes the same call, and the network never finishes it",
       {"NCCLSPY_SIM_STALL=300:0,1,2,3", "NCCLSPY_GPU_PROGRESS=1"}},
      {"healthy", "nothing goes wrong"},
  };
}

// Looks at the job until it has a fault or has ended.
absl::StatusOr<std::vector<DiagnosedJob>> DiagnoseDemo(const DemoScenario& scenario) {
  DemoJob job;
  if (absl::Status status = job.Start(scenario.name, scenario.variables); !status.ok()) {
    return status;
  }
  SegmentReader reader;
  for (int ticks_left = 600; ticks_left > 0; --ticks_left) {
    if (absl::Status status = job.Tick(); !status.ok()) return status;
    if (!job.HasReachedBug()) continue;
    const auto segments = ListFolder(job.segment_folder());
    if (!segments.ok()) return segments.status();
    auto jobs = DiagnoseJobs(reader.Read(*segments), {.stall_after = kSecond});
    if (!jobs.empty() && (job.HasEnded() || ExitStatusOf(jobs) == kExitFault)) return jobs;
  }
  return absl::DeadlineExceededError(
      "no verdict on the demo's job in a minute. Run ncclspy doctor.");
}

}  // namespace

std::string ListDemoScenarios() {
  std::string list;
  for (const DemoScenario& scenario : DemoScenarios()) {
    absl::StrAppendFormat(&list, "  ncclspy demo %-9s %s\n", scenario.name, scenario.story);
  }
  return list;
}

absl::StatusOr<int> RunDemo(const std::string& name, const std::string& format_name) {
  const std::vector<DemoScenario> scenarios = DemoScenarios();
  const auto scenario =
      name.empty() ? scenarios.begin() : std::ranges::find(scenarios, name, &DemoScenario::name);
  if (scenario == scenarios.end()) {
    std::string list = ListDemoScenarios();
    list.pop_back();
    return absl::InvalidArgumentError(
        absl::StrCat("there is no demo called \"", name, "\". Try one of\n", list));
  }
  Say(absl::StrCat("training on ", DemoJob::kRanks, " simulated GPUs, where ", scenario->story,
                   "."));
  const auto jobs = DiagnoseDemo(*scenario);
  if (!jobs.ok()) return jobs.status();

  ReportOptions options = TextOptionsFor(STDOUT_FILENO);
  options.format = *ParseFormat(format_name);
  if (absl::Status status = WriteOutput("-", Report(*jobs, options)); !status.ok()) return status;
  Say("`ncclspy demo --help` lists the other faults. For your own job: ncclspy run -- torchrun "
      "...");
  return kExitNoFault;
}

}  // namespace ncclspy
