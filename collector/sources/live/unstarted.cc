#include "collector/sources/live/unstarted.h"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <set>
#include <tuple>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/time/clock.h"
#include "collector/base/clock.h"
#include "collector/base/files.h"
#include "collector/model/wording.h"
#include "collector/sources/live/launcher_variables.h"
#include "collector/sources/segment/identity.h"

namespace ncclspy {
namespace {

struct PreloadedProcess {
  Variables environment;
  bool has_nccl = false;
};

// A container has a /dev/shm of its own, so its ranks may have segments that we cannot see.
bool SharesOurSegmentFolder(int pid, const Variables& environment) {
  const std::string chosen = OwnVariable("NCCLSPY_DIR");
  const std::string parent = chosen.starts_with('/') ? Path(chosen).parent_path() : "/dev/shm";
  struct stat ours{}, theirs{};
  stat(parent.c_str(), &ours);
  stat((ProcPath(pid, "root") + parent).c_str(), &theirs);
  return VariableIn(environment, "NCCLSPY_DIR") == chosen && ours.st_dev == theirs.st_dev &&
         ours.st_ino == theirs.st_ino;
}

// These import PyTorch, and so have NCCL loaded. Before their ranks start and after those have
// ended, only the command line tells them from a rank.
bool IsKnownLauncher(int pid) {
  constexpr std::string_view kLaunchers[] = {"torchrun",
                                             "torch.distributed.run",
                                             "torch.distributed.launch",
                                             "accelerate",
                                             "accelerate.commands.launch",
                                             "deepspeed",
                                             "deepspeed.launcher.launch"};
  const std::vector<std::string> words =
      absl::StrSplit(ReadKernelText(ProcPath(pid, "cmdline")), '\0');
  // The script or the module is the first word after the interpreter that is no option.
  const auto script = std::find_if(words.begin() + 1, words.end(),
                                   [](const std::string& word) { return !word.starts_with('-'); });
  return script != words.end() &&
         std::ranges::count(kLaunchers, Path(*script).filename().string()) > 0;
}

std::map<int, PreloadedProcess> FindPreloaded(const ProcessTable& table,
                                              const std::vector<int>& recorded) {
  // Reading a process's memory map briefly locks it, so working ranks are left alone.
  std::set<int> working(recorded.begin(), recorded.end());
  for (const int pid : recorded) {
    for (const int helper : table.Descendants(pid)) working.insert(helper);
  }
  std::map<int, PreloadedProcess> found;
  for (const auto& [pid, stat] : table.all()) {
    if (working.contains(pid) || stat.name.starts_with("ncclspy")) continue;
    Variables environment = EnvironmentOf(pid);
    if (VariableIn(environment, "LD_PRELOAD").find("libncclspy") == std::string::npos ||
        !SharesOurSegmentFolder(pid, environment) ||
        VariableIn(environment, "NCCLSPY_DISABLE") == "1" || !HasMapped(pid, "/libncclspy")) {
      continue;
    }
    const bool has_nccl = HasMapped(pid, "/libnccl.so") || HasMapped(pid, "/librccl.so");
    if ((has_nccl || !RankFingerprint(environment).empty()) && !IsKnownLauncher(pid)) {
      found.emplace(pid, PreloadedProcess{std::move(environment), has_nccl});
    }
  }
  return found;
}

// Start times count in ticks, so within one tick of the last heartbeat the answer is no.
bool BeganBeforeLastHeartbeat(const Process& unstarted, const Process& process) {
  const Nanos tick = kSecond / sysconf(_SC_CLK_TCK);
  const Nanos least_age =
      ReadClock(CLOCK_BOOTTIME) - static_cast<Nanos>(unstarted.start_ticks + 1) * tick;
  return least_age > SteadyNow() - process.last_alive;
}

}  // namespace

std::vector<UnstartedRank> FindUnstartedRanks(const ProcessTable& table,
                                              const std::vector<int>& recorded) {
  const std::map<int, PreloadedProcess> preloaded = FindPreloaded(table, recorded);
  std::vector<int> ranks;
  for (const auto& entry : preloaded) {
    const PreloadedProcess& parent = entry.second;
    const auto is_started_by_it = [&](int pid) {
      if (std::ranges::count(recorded, pid) > 0) return true;
      const auto child = preloaded.find(pid);
      return child != preloaded.end() &&
             (!parent.has_nccl ||
              RankFingerprint(child->second.environment) != RankFingerprint(parent.environment));
    };
    if (std::ranges::none_of(table.Descendants(entry.first), is_started_by_it)) {
      ranks.push_back(entry.first);
    }
  }

  std::set<int> left_out;
  for (const int pid : ranks) {
    for (const int helper : table.Descendants(pid)) left_out.insert(helper);
  }
  std::vector<UnstartedRank> unstarted;
  for (const int pid : ranks) {
    if (!left_out.contains(pid)) unstarted.push_back({pid, preloaded.at(pid).environment});
  }
  return unstarted;
}

bool MayHaveLaunched(const UnstartedRank& rank, const Process& process, const ProcessTable& table) {
  return process.clock.starts_with(OwnBootId()) && !rank.environment.contains("LOCAL_RANK") &&
         table.all().at(rank.pid).start_ticks <= process.start_ticks;
}

bool IsOrphanOf(const Process& unstarted, const Process& process) {
  const auto rank_of = [](const Launch& launch) {
    return std::tie(launch.torch.rank, launch.mpi.rank, launch.slurm.rank);
  };
  // Halfway through its exit, a process still has its lock and its children, but is in no table.
  return (process.ended() || unstarted.parent_pid == process.pid) &&
         process.clock.starts_with(OwnBootId()) &&
         rank_of(unstarted.launch) == rank_of(process.launch) &&
         unstarted.start_ticks >= process.start_ticks &&
         BeganBeforeLastHeartbeat(unstarted, process);
}

bool BeganAfterEndOf(const Process& unstarted, const Process& process) {
  return process.ended() && process.clock.starts_with(OwnBootId()) &&
         !BeganBeforeLastHeartbeat(unstarted, process);
}

std::string DescribeUnstarted(const std::vector<int>& pids) {
  const bool one = pids.size() == 1;
  return absl::StrCat(pids.size(), one ? " process on " : " processes on ", OwnHostName(),
                      one ? " has" : " have", " the preload but no NCCL call yet (pid ",
                      FormatRanges(pids), "): still starting, or stuck before the rendezvous.");
}

Process ProcessOfUnstarted(const UnstartedRank& rank, const ProcessTable& table) {
  const TaskStat& stat = table.all().at(rank.pid);
  const Nanos now = SteadyNow();
  Process process{.path = ProcPath(rank.pid, ""),
                  .host = OwnHostName(),
                  .pid = InnermostPid(rank.pid),
                  .parent_pid = InnermostPid(stat.parent),
                  .pid_namespace = PidNamespaceOf(rank.pid),
                  .start_ticks = stat.start_ticks,
                  .program = stat.name,
                  .clock = OwnBootId(),
                  .unix_offset = absl::GetCurrentTimeNanos() - now,
                  .sampled = now,
                  .last_alive = now};
  FillFromVariables(absl::StrJoin(rank.environment, std::string(1, '\0'), absl::PairFormatter("=")),
                    process);
  // Only the preload knows which of NCCL's variables may be kept.
  std::erase_if(process.settings.Edit(),
                [](const auto& setting) { return setting.first.starts_with("NCCL_"); });
  return process;
}

bool HasRanksElsewhere(const std::vector<Process>& unstarted) {
  return std::ranges::any_of(unstarted, [&](const Process& process) {
    const Launch& launch = process.launch;
    return std::max({launch.torch.world_size, launch.mpi.world_size, launch.slurm.world_size}) >
           std::ssize(unstarted);
  });
}

std::optional<Process> AsSiblingOf(const UnstartedRank& rank, const Process& sibling,
                                   const ProcessTable& table) {
  const auto sibling_pid = table.Find(sibling);
  if (!sibling_pid) return std::nullopt;
  const std::string launch = LaunchFingerprint(rank.environment);
  const bool has_one_parent =
      table.all().at(rank.pid).parent == table.all().at(*sibling_pid).parent;
  if (launch != LaunchFingerprint(EnvironmentOf(*sibling_pid)) ||
      (launch.empty() && !(has_one_parent && sibling.launch.torch.rank >= 0)))
    return std::nullopt;
  Process process = ProcessOfUnstarted(rank, table);
  process.launch = WithRanksOf(rank.environment, sibling.launch);
  // They may be in a container, with another name and clock than ours.
  std::tie(process.host, process.clock, process.unix_offset) =
      std::tie(sibling.host, sibling.clock, sibling.unix_offset);
  process.sampled = process.last_alive = sibling.sampled;
  return process;
}

}  // namespace ncclspy
