#include "collector/sources/log/attribute/exits.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "collector/model/event.h"
#include "collector/model/wording.h"
#include "collector/sources/log/lines/expression.h"
#include "collector/sources/log/lines/scanning.h"

namespace ncclspy {
namespace {

constexpr size_t kMostLoggedExits = 1 << 13;

struct NamedSignal {
  int number;  // On Linux, wherever the log is read.
  std::string_view name;
  std::string_view description;
};
constexpr NamedSignal kSignalNames[] = {
    {1, "SIGHUP", "Hangup"},         {2, "SIGINT", "Interrupt"},    {4, "SIGILL", "Illegal"},
    {6, "SIGABRT", "Aborted"},       {7, "SIGBUS", "Bus"},          {8, "SIGFPE", "Floating"},
    {9, "SIGKILL", "Killed"},        {9, "SIGKILL", "Out"},  // Of Memory.
    {11, "SIGSEGV", "Segmentation"}, {15, "SIGTERM", "Terminated"},
};

int StatusIn(const LogExpression::Match& report) {
  if (const auto status = NumberIn<int16_t>(report["status"])) return *status;
  if (const auto signal = NumberIn<uint8_t>(report["signal"])) return -*signal;
  for (const NamedSignal& signal : kSignalNames) {
    if (report["signal"] == signal.name || report["signal"] == signal.description) {
      return -signal.number;
    }
  }
  return report["died"].empty() ? 0 : kUnstatedStatus;
}

LogExpression::Match FindExitReport(std::string_view text) {
  static const LogExpression kReports[] = {
      LogExpression(R"(failed \(exitcode: (?P<status>-?\d+)\) local_rank: (?P<local>\d+))"
                    R"( \(pid: (?P<pid>\d+)\))"),
      LogExpression(R"(noticed that process rank (?P<tasks>\d+) with PID (?P<pid>\d+) on node)"
                    R"( (?P<host>\S+?) exited on(?: signal (?P<signal>\d+))?)"),
      LogExpression(R"(srun: error: (?P<host>\S+): tasks? (?P<tasks>[\d,-]+):)"
                    R"( (?:Exited with exit code (?P<status>\d+)|(?P<signal>[A-Z][a-z]+)))"),
      LogExpression(R"(\[rank: (?P<rank>\d+)\] Child process with PID (?P<pid>\d+) terminated)"
                    R"( with code (?P<status>-?\d+))"),
      LogExpression(R"(Child process with PID (?P<pid>\d+) terminated with code)"
                    R"( (?P<status>-?\d+))"),
      LogExpression(R"([Pp]rocess (?P<local>\d+) terminated with)"
                    R"( (?:signal (?P<signal>SIG\w+)|exit code (?P<status>\d+)))"),
      LogExpression(R"(exits with return code = (?P<status>-?\d+))"),
      LogExpression(R"(Worker proc VllmWorker-(?P<rank>\d+) (?P<died>died) unexpectedly)"
                    R"((?: \(exit code: (?P<status>-?\d+)\))?)"),
      LogExpression(R"(RayWorkerProc rank=\[(?P<rank>\d+)\] (?P<died>died) unexpectedly)"),
      LogExpression(R"(Engine core proc\w* \w+ (?P<died>died) unexpectedly)"),
      LogExpression(R"(Worker \w+ pid (?P<pid>\d+) died, exit code: (?P<status>-?\d+))"),
      LogExpression(R"(\(pid=(?P<pid>\d+)\) crashed with exit code (?P<status>-?\d+))"),
      LogExpression(R"(Child process unexpectedly (?P<died>failed) with)"),
      LogExpression(
          R"(MPI_ABORT was (?P<died>invoked) on rank (?P<tasks>\d+) in communicator MPI_COMM_WORLD)"),
      LogExpression(R"(has (?P<died>exited) due to process rank (?P<tasks>\d+) with PID)"),
      LogExpression(R"(the trainer process with rank=\[(?P<rank>\d+)\] was (?P<died>aborted))"),
      LogExpression(R"(Container rank (?P<rank>\d+) status failed .* code (?P<status>-?\d+))"),
  };
  for (const LogExpression& report : kReports) {
    if (auto match = report.Find(text)) return match;
  }
  return {};
}

}  // namespace

void ExitReports::Read(const LogMessage& message, SpeakerTable& speakers) {
  static const LogExpression kSignalled(
      R"((?:Sending|Unable to shutdown) process (?P<pid>\d+) (?:closing signal|via))");
  if (!first_signal_ &&
      (Holds(message.text, "closing signal") || Holds(message.text, "Killing subprocess")))
    first_signal_ = message.place;
  if (const auto pid = NumberIn<int>(kSignalled.Find(message.text)["pid"])) {
    if (limits_.Admit(signalled_.size(), kMostLoggedRanks, "signals from launchers"))
      signalled_.emplace(message.speaker, *pid);
    return;
  }
  if (Holds(message.text, "srun: Terminating") || Holds(message.text, "CANCELLED AT") ||
      Holds(message.text, "Job step aborted"))
    terminated_files_.insert(message.place.file);
  const LogExpression::Match report = FindExitReport(message.text);
  if (!report) {
    ReadSummaryLine(message, speakers);
    return;
  }
  LoggedExit exit{.status = StatusIn(report),
                  .rank = RankIn(report["rank"]),
                  .local_rank = RankIn(report["local"]),
                  .tasks = RanksIn(report["tasks"]),
                  .host = speakers.HostNumber(report["host"]),
                  .pid = NumberIn<int>(report["pid"]).value_or(0),
                  .named_first = !report.whole().starts_with("srun"),
                  .speaker = message.speaker,
                  .place = message.place};
  // Lightning's prefix on this line names the child, not the speaker.
  if (report.whole().starts_with("Child")) exit.rank = speakers[message.speaker].rank;
  if (message.in_later_replica) exit.rank = -1;
  exit.stopped = terminated_files_.contains(message.place.file) &&
                 (report["signal"] == "Killed" || report["signal"] == "Terminated");
  if (exit.local_rank >= 0) speakers.NoteLauncher(message.speaker);
  if (!report.whole().starts_with("failed")) ended_files_.insert(message.place.file);
  if (exit.status == 0 && report.whole().starts_with("noticed")) {
    entries_[message.speaker] = std::move(exit);  // Open MPI 5 breaks the line before the signal.
    summary_ = message.place;
    return;
  }
  Add(std::move(exit));
}

// torchrun, Open MPI and MPICH spread one report over several lines, and end it with the status.
bool ExitReports::ReadSummaryLine(const LogMessage& message, SpeakerTable& speakers) {
  static const LogExpression kField(
      R"((?:^|\s)(?:(?P<heading>Failures:|Root Cause \(first observed failure\)|=  BAD TERMINATION))"
      R"(|host : (?P<host>\S+)|rank : (?P<rank>\d+) \(local_rank: (?P<local>\d+)\))"
      R"(|(?:exitcode :|Exit code:|= EXIT CODE:) (?P<status>-?\d+)(?: \(pid: (?P<pid>\d+)\))?)"
      R"(|(?:= KILLED BY SIGNAL:|signal) (?P<signal>\d+) \()"
      R"(|(?:Process name: (?:\[\S*,)?|= RANK )(?P<tasks>\d+)))");
  const LogExpression::Match field = kField.Find(message.text);
  if (!field) return false;
  summary_ = message.place;
  LoggedExit& entry = entries_[message.speaker];
  if (!field["heading"].empty()) entry = {.named_first = field["heading"].starts_with("Root")};
  if (!field["host"].empty()) entry.host = speakers.HostNumber(field["host"]);
  if (!field["tasks"].empty()) entry.tasks = RanksIn(field["tasks"]);
  if (field.whole().ends_with(field["tasks"]) && Holds(field.whole(), "Process")) {
    entry.named_first = true;
  }
  if (!field["rank"].empty()) {
    entry.rank = RankIn(field["rank"]);
    entry.local_rank = RankIn(field["local"]);
    speakers.NoteLauncher(message.speaker);
  }
  entry.status = StatusIn(field);
  if (entry.status == 0 || (entry.rank < 0 && entry.tasks.empty())) return true;
  entry.pid = NumberIn<int>(field["pid"]).value_or(entry.pid);
  entry.speaker = message.speaker;
  entry.place = message.place;
  ended_files_.insert(message.place.file);
  shows_later_node_ |= entry.rank != entry.local_rank;
  Add(std::exchange(entry, {}));
  return true;
}

bool ExitReports::InSummary(const LogPlace& place) const {
  return place.file == summary_.file && place.line <= summary_.line + 8;
}

void ExitReports::Add(LoggedExit exit) {
  if (exit.status == 0) return;
  files_.insert(exit.place.file);
  summary_ = exit.place;
  exit.stopped |= signalled_.contains({exit.speaker, exit.pid});
  // torchrun reports its first failure at once, and again with the global rank in its summary.
  const auto earlier = std::find_if(exits_.rbegin(), exits_.rend(), [&](const LoggedExit& other) {
    return exit.pid != 0 && other.pid == exit.pid && other.local_rank == exit.local_rank &&
           other.rank < 0 && other.place.file == exit.place.file;
  });
  if (earlier != exits_.rend()) {
    earlier->rank = exit.rank;
    earlier->host = exit.host;
  } else if (limits_.Admit(exits_.size(), kMostLoggedExits, "reports of exits")) {
    constexpr size_t kMostTasks = 256;
    if (!exit.tasks.empty() &&
        !limits_.Admit(exit.tasks.size() - 1, kMostTasks, "tasks in one report"))
      exit.tasks.resize(kMostTasks);
    exits_.push_back(std::move(exit));
  }
}

std::vector<RankHint> ExitReports::Hints() const {
  std::vector<RankHint> hints;
  for (const LoggedExit& exit : exits_) {
    if (exit.rank >= 0 && exit.pid != 0) hints.push_back({exit.host, exit.pid, -1, exit.rank});
  }
  return hints;
}

std::vector<LoggedExit> ExitReports::Resolved(const SpeakerTable& speakers) const {
  std::vector<LoggedExit> exits = exits_;
  for (LoggedExit& exit : exits) {
    if (exit.rank < 0 && exit.tasks.empty()) {
      exit.rank = speakers.RankOfLocalProcess(speakers[exit.speaker], exit.local_rank, exit.pid);
    }
    if (exit.rank >= 0) exit.ranks.push_back(exit.rank);
    for (const int task : exit.tasks) {
      if (speakers.RankOfTask(task) >= 0) exit.ranks.push_back(task);
    }
  }
  return exits;
}

std::map<int, LocalRanks> ExitReports::RanksOfLaunchers(
    const std::vector<LoggedExit>& resolved) const {
  struct Launcher {
    SoleValue first_rank;
    int first_failures = 0;  // More than one where several launchers write alike.
    LocalRanks ranks;
  };
  std::map<int, Launcher> launchers;  // By speaker.
  for (const LoggedExit& exit : resolved) {
    if (exit.local_rank < 0 || exit.pid == 0) continue;
    Launcher& launcher = launchers[exit.speaker];
    if (exit.rank >= 0) launcher.first_rank.Offer(exit.rank - exit.local_rank);
    launcher.first_failures += exit.named_first;
    launcher.ranks.count += !exit.stopped;
    launcher.ranks.file = exit.place.file;
  }
  for (const auto& [speaker, pid] : signalled_) ++launchers[speaker].ranks.count;
  std::map<int, LocalRanks> by_first_rank;
  for (const auto& [speaker, launcher] : launchers) {
    if (launcher.first_failures == 1 && launcher.first_rank.get() >= 0)
      by_first_rank[launcher.first_rank.get()] = launcher.ranks;
  }
  return by_first_rank;
}

std::string DescribeExitStatus(int status) {
  if (status == kUnstatedStatus) return "died";
  if (status > 0) return absl::StrCat("exited with status ", status);
  return "was killed by " + SignalName(-status);
}

}  // namespace ncclspy
