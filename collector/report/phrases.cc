#include "collector/report/phrases.h"

#include <algorithm>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/time/time.h"
#include "collector/model/call_path.h"
#include "collector/model/catalogue.h"
#include "collector/model/names.h"
#include "collector/model/wording.h"
#include "collector/report/rank_facts.h"

namespace ncclspy {
namespace {

std::string DescribeEnd(const Process& process) {
  if (process.out_of_memory) return "killed for lack of memory";
  if (process.liveness == Liveness::kDead)
    return process.fatal_signal != 0 ? "killed by " + SignalName(process.fatal_signal) : "dead";
  if (!process.exit_status) return "exited";
  return absl::StrCat("exited with status ", *process.exit_status);
}

std::string DescribeIoRate(double bytes_per_second) {
  if (bytes_per_second < 1e3) return "no I/O";
  if (bytes_per_second < 1e6) return absl::StrFormat("%.0f kB/s of I/O", bytes_per_second / 1e3);
  return absl::StrFormat("%.0f MB/s of I/O", bytes_per_second / 1e6);
}

}  // namespace

std::string DescribeJob(const Job& job) {
  std::vector<std::string> parts;
  if (!job.id.empty()) parts.push_back("job " + job.id);
  if (job.attempt > 0) parts.push_back(absl::StrCat("restart ", job.attempt));
  if (!job.ranks.empty()) {
    const size_t unseen = std::ranges::count(job.ranks, -1, &Rank::process);
    const size_t hosts = CountHosts(job);
    parts.push_back(Counted(job.ranks.size() - unseen, "rank"));
    if (hosts > 0) parts.back() += " on " + Counted(hosts, "host");
    if (unseen == job.ranks.size()) parts.pop_back();
    if (unseen > 0) parts.push_back(Counted(unseen, "rank") + " not seen");
  }
  return absl::StrJoin(parts, ", ");
}

std::string DescribeProcess(const Job& job, int rank) {
  const Process* process = job.ProcessOfRank(rank);
  if (process == nullptr) return "not seen";
  std::vector<std::string> parts;
  if (!process->host.empty()) parts.push_back("host " + process->host);
  if (!process->node.empty() && process->node != process->host) {
    parts.push_back("node " + process->node);
  }
  if (process->pid > 0) parts.push_back(absl::StrCat("pid ", process->pid));
  if (const Gpu* gpu = GpuOfRank(job, rank); gpu != nullptr && gpu->device >= 0) {
    parts.push_back(absl::StrCat("GPU ", gpu->device));
  }
  if (process->ended()) parts.push_back(DescribeEnd(*process));
  return absl::StrJoin(parts, ", ");
}

std::string DescribeActivity(const Inspection& inspection) {
  std::vector<std::string> parts;
  if (inspection.state == RunState::kDiskWait) {
    parts.emplace_back("in uninterruptible I/O");
  } else if (inspection.state != RunState::kUnknown) {
    parts.emplace_back(Name(inspection.state));
  }
  if (inspection.cpu_cores) {
    parts.push_back(absl::StrFormat("%.0f%% CPU", *inspection.cpu_cores * 100));
  }
  if (inspection.io_bytes_per_second) {
    parts.push_back(DescribeIoRate(*inspection.io_bytes_per_second));
  }
  if (inspection.in_cuda_synchronize) parts.emplace_back("waiting for its GPU");
  return absl::StrJoin(parts, ", ");
}

std::string DescribeThreads(const CurrentStack& current) {
  const size_t count = current.pids.size();
  if (current.in_child) {
    return count == 1 ? absl::StrCat("child ", current.pids.front())
                      : FormatCount(count) + " child threads";
  }
  if (current.is_main_thread) return "main thread";
  if (count > 1) return Counted(count, "thread");
  return current.thread_name.empty() ? "a thread" : "thread " + current.thread_name;
}

std::string DescribeSiteOf(const StackRef& stack) { return stack ? DescribeSite(*stack) : ""; }

std::string TidyFunction(const std::string& function) {
  return absl::StrReplaceAll(function, {{"(anonymous namespace)::", ""}});
}

std::string DescribeFrame(const Frame& frame) {
  if (frame.module.empty()) {
    return absl::StrCat("File \"", frame.file, "\", line ", frame.line, ", in ", frame.function);
  }
  return absl::StrCat(FormatLocation(frame), frame.function.empty() ? "" : " in ",
                      TidyFunction(frame.function));
}

std::string DescribeCommunicators(const Job& job, const CommunicatorTally& tally) {
  const std::string& name = job.communicators[tally.communicator].name;
  return tally.alike == 1 ? name
                          : absl::StrCat(name, " and ", FormatCount(tally.alike - 1), " like it");
}

std::string DescribeWait(const Wait& wait, size_t most_ranges) {
  return absl::StrCat(
      FormatRanks(wait.waiting, most_ranges),
      wait.waiting.size() == 1 ? " waits for " : " wait for ",
      wait.awaited.empty() ? "unseen ranks" : FormatRanks(wait.awaited, most_ranges));
}

std::string DescribeWaitedCall(const Job& job, const Wait& wait) {
  std::string text;
  if (wait.call) {
    absl::StrAppend(&text, Name(wait.call->call.op), " ");
    if (wait.call->call.index > 0) absl::StrAppend(&text, "#", wait.call->call.index, " ");
  }
  return absl::StrCat(text, "on \"", job.communicators[wait.communicator].name, "\"");
}

std::string DescribeSideCall(const DiagnosedJob& diagnosed, const Side& side) {
  if (const Wait* wait = WaitInsteadOfCall(diagnosed.diagnosis.verdict, side))
    return "waits instead in " + DescribeWaitedCall(diagnosed.job, *wait);
  if (!side.call) return "no call";
  if (side.call->call.op == Op::kUnknown) return "a call that is not on record";
  return Describe(*side.call) + (side.module.empty() ? "" : " for module " + side.module);
}

PartingPaths DescribeSidePaths(const Verdict& verdict, std::span<const Side> sides,
                               size_t columns) {
  std::vector<const Stack*> stacks;
  for (const Side& side : sides) {
    const Wait* wait = WaitInsteadOfCall(verdict, side);
    const std::optional<CallView>& call = wait != nullptr ? wait->call : side.call;
    stacks.push_back(call ? call->stack.get() : nullptr);
  }
  PartingPaths paths = DescribeParting(stacks, columns);
  for (size_t i = 0; i < sides.size(); ++i) {
    const Side& side = sides[i];
    if (side.call || stacks[i] != nullptr || !side.last_call) continue;
    const std::string site = DescribeSiteOf(side.last_call->stack);
    paths.own[i] = "last called " + (site.empty() ? Describe(*side.last_call) : "from " + site);
  }
  return paths;
}

const char* NameAllSides(size_t count) { return count == 2 ? "both sides" : "all sides"; }

std::string FormatNcclVersion(int version) {
  const int major_unit = version >= 10000 ? 10000 : 1000;  // The encoding changed in 2.9.
  return absl::StrCat(version / major_unit, ".", version % major_unit / 100, ".", version % 100);
}

std::string FormatUnixTime(Nanos unix_time) {
  return absl::FormatTime("%Y-%m-%d %H:%M:%S UTC", absl::FromUnixNanos(unix_time),
                          absl::UTCTimeZone());
}

std::string DescribeLogPlace(const Finding& finding) {
  if (finding.file.empty()) return "";
  return finding.line > 0 ? absl::StrCat(finding.file, ":", finding.line) : finding.file;
}

std::string NextStep(const Slowdown& slowdown) {
  const auto& entry = EntryOf(CodeOf(slowdown.pattern));
  return absl::StrCat(std::string(entry.confirm), " ", std::string(entry.fix));
}

std::string NextStep(const Verdict& verdict) {
  return verdict.next_step.empty() ? std::string(EntryOf(verdict.code).fix) : verdict.next_step;
}

const char* Name(RunState state) {
  return NameFrom({"unknown", "running", "sleeping", "disk_wait", "stopped"}, state);
}

}  // namespace ncclspy
