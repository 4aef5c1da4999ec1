#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "collector/base/variables.h"
#include "collector/model/process.h"

// Small readers of /proc. A process may vanish at any moment, so what cannot be read is empty.
namespace ncclspy {

struct TaskStat {
  std::string name;
  char state = '?';
  int parent = 0;
  uint64_t cpu_ticks = 0;  // With those of the children that it has waited for.
  uint64_t start_ticks = 0;

  bool ended() const { return state == 'Z' || state == 'X'; }
};

// A text file of /proc or /sys, without white space at its ends.
std::string ReadKernelText(const std::string& path);

// The number that follows `key` at the start of a line, as in "oom_kill 3".
std::optional<uint64_t> NumberAfter(const std::string& text, const std::string& key, int base = 10);

std::string ProcPath(int pid, const std::string& entry);
std::string ThreadPath(int pid, int thread, const std::string& entry);

std::optional<TaskStat> ParseTaskStat(const std::string& text);
std::optional<TaskStat> StatOfProcess(int pid);
std::optional<TaskStat> StatOfThread(int pid, int thread);

// The main thread comes first.
std::vector<int> ThreadsOf(int pid);

Variables EnvironmentOf(int pid);

// Whether the path of one of the process's mapped files contains `fragment`.
bool HasMapped(int pid, const std::string& fragment);

uint64_t PidNamespaceOf(int pid);
// Its pid as the process itself sees it.
int InnermostPid(int pid);

std::string OwnHostName();
std::string OwnBootId();

// The live processes that are visible from here, at one moment.
class ProcessTable {
 public:
  ProcessTable();

  const std::map<int, TaskStat>& all() const { return processes_; }
  // Children come before their own children.
  std::vector<int> Descendants(int pid) const;
  // A recorded process's pid in our PID namespace, if it still runs and is visible.
  std::optional<int> Find(const Process& process) const;

 private:
  std::map<int, TaskStat> processes_;
  std::multimap<int, int> children_;
};

}  // namespace ncclspy
