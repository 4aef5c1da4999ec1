#include "collector/sources/live/procfs.h"

#include <sys/stat.h>
#include <sys/utsname.h>

#include <algorithm>
#include <cstdlib>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "collector/base/files.h"

namespace ncclspy {
namespace {

constexpr size_t kLargestKernelFile = size_t{64} << 20;

std::vector<int> NumberedEntries(const std::string& folder) {
  std::vector<int> numbers;
  for (const std::string& path : ListFolder(folder).value_or(std::vector<std::string>{})) {
    int number = 0;
    if (absl::SimpleAtoi(Path(path).filename().string(), &number)) numbers.push_back(number);
  }
  return numbers;
}

}  // namespace

std::string ReadKernelText(const std::string& path) {
  std::string text = ReadFileStart(path, kLargestKernelFile).value_or("");
  absl::StripAsciiWhitespace(&text);
  return text;
}

std::optional<uint64_t> NumberAfter(const std::string& text, const std::string& key, int base) {
  const size_t line = ("\n" + text).find("\n" + key);
  if (line == text.npos) return std::nullopt;
  return std::strtoull(text.c_str() + line + key.size(), nullptr, base);
}

std::string ProcPath(int pid, const std::string& entry) {
  return absl::StrCat("/proc/", pid, "/", entry);
}

std::string ThreadPath(int pid, int thread, const std::string& entry) {
  return ProcPath(pid, absl::StrCat("task/", thread, "/", entry));
}

std::optional<TaskStat> ParseTaskStat(const std::string& text) {
  // The name may itself hold spaces and parentheses.
  const size_t open = text.find('('), close = text.rfind(')');
  if (close == text.npos || open > close) return std::nullopt;
  const std::vector<std::string> fields =
      absl::StrSplit(text.substr(close + 1), ' ', absl::SkipEmpty());
  constexpr size_t kState = 3, kParent = 4, kFirstTime = 14, kLastTime = 17, kStart = 22;
  if (fields.size() <= kStart - kState) return std::nullopt;
  const auto number = [&](size_t field) {
    return std::strtoull(fields[field - kState].c_str(), nullptr, 10);
  };
  TaskStat stat{.name = text.substr(open + 1, close - open - 1),
                .state = fields[0][0],
                .parent = static_cast<int>(number(kParent)),
                .start_ticks = number(kStart)};
  for (size_t field = kFirstTime; field <= kLastTime; ++field) stat.cpu_ticks += number(field);
  return stat;
}

std::optional<TaskStat> StatOfProcess(int pid) {
  return ParseTaskStat(ReadKernelText(ProcPath(pid, "stat")));
}

std::optional<TaskStat> StatOfThread(int pid, int thread) {
  return ParseTaskStat(ReadKernelText(ThreadPath(pid, thread, "stat")));
}

std::vector<int> ThreadsOf(int pid) {
  std::vector<int> threads = NumberedEntries(ProcPath(pid, "task"));
  std::ranges::stable_partition(threads, [&](int thread) { return thread == pid; });
  return threads;
}

Variables EnvironmentOf(int pid) {
  Variables variables;
  const std::string text = ReadKernelText(ProcPath(pid, "environ"));
  for (const auto entry : absl::StrSplit(text, '\0', absl::SkipEmpty())) {
    variables.insert(
        std::pair<std::string, std::string>(absl::StrSplit(entry, absl::MaxSplits('=', 1))));
  }
  return variables;
}

bool HasMapped(int pid, const std::string& fragment) {
  return ReadKernelText(ProcPath(pid, "maps")).find(fragment) != std::string::npos;
}

uint64_t PidNamespaceOf(int pid) {
  struct stat link{};
  return stat(ProcPath(pid, "ns/pid").c_str(), &link) == 0 ? link.st_ino : 0;
}

int InnermostPid(int pid) {
  const std::string status = ReadKernelText(ProcPath(pid, "status"));
  const size_t line = status.find("\nNSpid:");
  if (line == status.npos) return pid;
  const size_t last = status.rfind('\t', status.find('\n', line + 1));
  return static_cast<int>(std::strtol(status.c_str() + last, nullptr, 10));
}

std::string OwnHostName() {
  utsname system{};
  uname(&system);
  return system.nodename;
}

std::string OwnBootId() { return ReadKernelText("/proc/sys/kernel/random/boot_id"); }

ProcessTable::ProcessTable() {
  for (const int pid : NumberedEntries("/proc")) {
    auto stat = StatOfProcess(pid);
    if (!stat || stat->ended()) continue;
    children_.emplace(stat->parent, pid);
    processes_.emplace(pid, std::move(*stat));
  }
}

std::vector<int> ProcessTable::Descendants(int pid) const {
  std::vector<int> family = {pid};
  // The bound ends the walk if reused pids made a loop of the table.
  for (size_t next = 0; next < family.size() && next <= processes_.size(); ++next) {
    const auto [first, last] = children_.equal_range(family[next]);
    for (auto child = first; child != last; ++child) family.push_back(child->second);
  }
  family.erase(family.begin());
  return family;
}

std::optional<int> ProcessTable::Find(const Process& process) const {
  if (process.ended() || !process.clock.starts_with(OwnBootId())) return std::nullopt;
  for (const auto& [pid, stat] : processes_) {
    if (stat.start_ticks != process.start_ticks || InnermostPid(pid) != process.pid) continue;
    const uint64_t space = PidNamespaceOf(pid);
    if (space == 0 || process.pid_namespace == 0 || space == process.pid_namespace) return pid;
  }
  return std::nullopt;
}

}  // namespace ncclspy
