#include "collector/operate/run/announcer.h"

#include <unistd.h>

#include <thread>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "collector/base/clock.h"
#include "collector/base/files.h"
#include "collector/base/subprocess.h"
#include "collector/operate/run/guarded_calls.h"
#include "collector/operate/run/say.h"
#include "collector/report/report.h"
#include "collector/report/safe_text.h"

namespace ncclspy {
namespace {

constexpr Nanos kHookTimeout = 50 * kSecond;
constexpr Nanos kVerdictFileTimeout = 5 * kSecond;

// Kubernetes keeps 4096 bytes of a termination message.
std::string ShortVerdict(const Verdict& verdict, const std::string& evidence) {
  const auto line = [](const std::string& text) {
    return text.empty() ? "" : TerminalSafe(TerminalSafe(text).substr(0, 1200)) + "\n";
  };
  return line(absl::StrCat(Name(verdict.kind), ": ", verdict.summary)) + line(verdict.next_step) +
         line(evidence.empty() ? "" : "Evidence: " + evidence);
}

// The file may be a pipe that nobody reads, or lie on a dead mount. The hook must still run.
void WriteVerdictFile(const std::string& path, const std::string& brief) {
  if (path.empty()) return;
  const absl::Status written =
      GuardedCalls().Run(kVerdictFileTimeout, [=] { return WriteOutput(path, brief); });
  if (absl::IsDeadlineExceeded(written))
    return Say("cannot write " + path + ": it does not answer.");
  if (!written.ok()) Say(std::string(written.message()));
}

void RunHook(const std::string& command, std::string json, const std::string& event,
             const std::string& evidence) {
  const auto result = RunProgram(
      {"env", "NCCLSPY_EVENT=" + event, "NCCLSPY_EVIDENCE=" + evidence, "/bin/sh", "-c", command},
      {.input = std::move(json), .timeout = kHookTimeout, .most_output = 1 << 20});
  if (!result.ok()) return Say(absl::StrCat("--on-verdict failed: ", result.status().message()));
  if (!result->succeeded()) return Say("--on-verdict failed: " + result->Failure());
  const std::string printed = result->output + result->errors;
  for (const auto line : absl::StrSplit(printed, '\n', absl::SkipEmpty())) Say(std::string(line));
}

}  // namespace

std::string Announcer::TellVerdict(const DiagnosedJob& job, const std::string& evidence,
                                   bool may_kill) {
  ReportOptions format = TextOptionsFor(STDERR_FILENO);
  format.width -= static_cast<int>(std::string_view("ncclspy: ").size());
  std::string text = Report(job, format);
  if (!evidence.empty()) {
    const bool is_default = options_.stall_after == RunOptions().stall_after;
    absl::StrAppend(&text, "\nEvidence saved. To see it again: ncclspy-collect ",
                    is_default ? "" : absl::StrCat("--stall-after ", options_.stall_after, " "),
                    TerminalSafe(evidence), "\n");
  }
  if (may_kill && options_.kill_after) {
    absl::StrAppend(&text, "Unless the job moves, it will be killed in ",
                    FormatDuration(FromSeconds(*options_.kill_after)), ".\n");
  }
  SayLines(text);
  Deliver(job, "verdict", evidence);
  return last_brief_;
}

void Announcer::TellRecovery(const DiagnosedJob& job) {
  Say("the job has recovered. A wait at that place may now last twice as long without a notice.");
  Deliver(job, "recovery", "");
}

void Announcer::TellKill(const Standing& standing) {
  std::string message = "the job has not moved, so it is being killed (--kill-after).";
  if (standing.brief != last_brief_) {
    absl::StrAppend(&message, " The verdict, told on ", standing.host, ": ",
                    standing.brief.substr(0, standing.brief.find('\n')));
    InBackground(
        [path = options_.verdict_file, brief = standing.brief] { WriteVerdictFile(path, brief); });
  }
  Say(message);
}

void Announcer::Deliver(const DiagnosedJob& job, const char* event, const std::string& evidence) {
  last_brief_ = ShortVerdict(job.diagnosis.verdict, evidence);
  if (options_.on_verdict.empty() && options_.verdict_file.empty()) return;
  InBackground([options = options_, event, evidence, brief = last_brief_,
                json = Report(job, {.format = Format::kJson, .collected_unix = UnixNow()})] {
    WriteVerdictFile(options.verdict_file, brief);
    if (!options.on_verdict.empty()) RunHook(options.on_verdict, json, event, evidence);
  });
}

void Announcer::InBackground(std::function<void()> delivery) {
  std::packaged_task<void()> task([earlier = last_delivery_, delivery = std::move(delivery)] {
    if (earlier.valid()) earlier.wait();
    delivery();
  });
  last_delivery_ = task.get_future();
  std::thread(std::move(task)).detach();
}

void Announcer::AwaitDeliveries(Nanos timeout) const {
  if (last_delivery_.valid()) last_delivery_.wait_for(std::chrono::nanoseconds(timeout));
}

}  // namespace ncclspy
