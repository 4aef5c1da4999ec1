#include "collector/analysis/join/grouping.h"

#include <algorithm>
#include <limits>
#include <map>
#include <span>
#include <string>
#include <tuple>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "collector/analysis/join/disjoint_sets.h"
#include "collector/analysis/join/generations.h"
#include "collector/analysis/thresholds.h"

namespace ncclspy {
namespace {

std::vector<Process> NewestSamples(std::vector<Process> processes) {
  using Identity = std::tuple<std::string, std::string, uint64_t, int, uint64_t>;
  absl::flat_hash_map<Identity, size_t> seen;
  std::vector<Process> kept;
  kept.reserve(processes.size());
  const auto worth = [](const Process& p) {
    return std::tuple(p.started != 0, p.started, p.ended(), p.sampled);
  };
  for (Process& process : processes) {
    const auto [at, is_new] =
        seen.try_emplace(Identity{process.host, process.clock, process.pid_namespace, process.pid,
                                  process.start_ticks},
                         kept.size());
    if (is_new || process.pid == 0) {
      kept.push_back(std::move(process));
    } else if (worth(process) > worth(kept[at->second])) {
      kept[at->second] = std::move(process);
    }
  }
  return kept;
}

// A newcomer to a grown communicator knows it by another id than its old members do.
void ResolveAliases(std::vector<Process>& processes) {
  absl::flat_hash_map<std::string, std::string> real_ids;
  for (const Process& process : processes) {
    for (const Membership& m : process.memberships) {
      if (!m.alias_id.empty()) real_ids[m.alias_id] = m.id;
    }
  }
  if (real_ids.empty()) return;
  for (Process& process : processes) {
    for (Membership& m : process.memberships) {
      if (const auto real = real_ids.find(m.id); real != real_ids.end()) m.id = real->second;
    }
  }
}

// A process that has a communicator with some id.
struct Holder {
  const Process* process;
  Membership* membership;
  int index;  // Of the process.
  Generation generation;
};

// torchrun keeps its store across restarts, so a rank may read the last attempt's unique id there
// before rank 0 has replaced it. Such a rank never gets its communicator.
void MarkStaleIds(const std::vector<Holder>& holders) {
  if (std::ranges::none_of(holders, [](const Holder& h) { return h.membership->never_joined(); }))
    return;
  absl::flat_hash_set<int> used_ranks;
  absl::flat_hash_map<int, int> first_generation;  // By series. Holders come oldest first.
  bool attempt_is_over = false;
  for (const Holder& holder : holders) {
    if (holder.process->ended() && !holder.membership->never_joined())
      used_ranks.insert(holder.membership->rank);
    first_generation.try_emplace(holder.generation.series, holder.generation.number);
    attempt_is_over |= holder.generation.replaced;
  }
  for (const Holder& holder : holders) {
    if (!holder.membership->never_joined() || HasFixedIds(*holder.process)) continue;
    holder.membership->id_is_stale |=
        used_ranks.contains(holder.membership->rank) ||
        holder.generation.number > first_generation[holder.generation.series] ||
        (attempt_is_over && !holder.process->ended());
  }
}

// With NCCL_COMM_ID, successive runs reuse one id. On each host, another generation or a rank that
// is taken again after its holder ended is another run; hosts' runs pair up from the newest back.
void JoinHolders(std::span<const Holder> holders, DisjointSets& jobs) {
  struct Host {
    size_t run = 0;
    absl::flat_hash_map<int, const Process*> process_at_rank;
    absl::flat_hash_map<int, int> generation_of_series;
  };
  absl::flat_hash_map<std::string, Host> hosts;
  std::vector<int> first_of_run;
  for (auto holder = holders.rbegin(); holder != holders.rend(); ++holder) {
    const Process& process = *holder->process;
    const int rank = holder->membership->rank;
    const Generation& generation = holder->generation;
    Host& host = hosts[process.host];
    const auto later = host.process_at_rank.find(rank);
    const bool is_taken_again = rank >= 0 && later != host.process_at_rank.end() &&
                                process.ended() &&
                                process.last_alive + process.unix_offset <
                                    BirthOf(*later->second) + later->second->unix_offset;
    const auto known = host.generation_of_series.find(generation.series);
    if (is_taken_again ||
        (known != host.generation_of_series.end() && known->second != generation.number)) {
      host = {.run = host.run + 1};
    }
    host.process_at_rank[rank] = &process;
    host.generation_of_series[generation.series] = generation.number;
    if (host.run == first_of_run.size()) first_of_run.push_back(holder->index);
    jobs.Join(holder->index, first_of_run[host.run]);
  }
}

void JoinByCommunicator(std::vector<Process>& processes, const std::vector<Generation>& generations,
                        DisjointSets& jobs) {
  absl::flat_hash_map<std::string, std::vector<Holder>> holders;
  for (int p = 0; p < std::ssize(processes); ++p) {
    for (Membership& m : processes[p].memberships) {
      if (m.backend == Backend::kNccl)
        holders[m.id].push_back({&processes[p], &m, p, generations[p]});
    }
  }
  for (auto& [id, of_one_id] : holders) {
    MarkStaleIds(of_one_id);
    const auto stale = std::ranges::stable_partition(
        of_one_id, [](const Holder& holder) { return !holder.membership->id_is_stale; });
    JoinHolders({of_one_id.begin(), stale.begin()}, jobs);
    JoinHolders({stale.begin(), stale.end()}, jobs);
  }
}

// Whether torchrun's restart counts must agree for two sets to be joined.
enum class Counts : uint8_t { kEqual, kMayDiffer };

// Processes that are already known to be of one job, under one launcher.
struct ProcessSet {
  int process = 0;
  absl::flat_hash_set<int> ranks;
  std::map<std::string, Nanos> end_by_clock;
  std::map<std::string, Nanos> birth_by_clock;
  std::map<int, int> generation_of_series;
  bool replaced = false;
  bool alive = false;
  bool is_joining = false;  // A live process of it waits for a communicator.
  bool has_stale_id = false;

  void Add(const Process& member, const Generation& generation) {
    ranks.insert(FirstClaim(member.launch).rank);
    birth_by_clock.try_emplace(member.clock, BirthOf(member));
    Nanos& end = end_by_clock[member.clock];
    end = std::max(
        end, member.ended() ? member.last_alive + kLatestJoin : std::numeric_limits<Nanos>::max());
    generation_of_series[generation.series] = generation.number;
    replaced |= generation.replaced;
    alive |= !member.ended();
    is_joining |=
        !member.ended() && std::ranges::any_of(member.memberships, &Membership::never_joined);
    has_stale_id |= std::ranges::any_of(member.memberships, &Membership::id_is_stale);
  }

  bool CouldRunWith(const ProcessSet& later) const {
    return std::ranges::none_of(later.ranks, [&](int rank) { return ranks.contains(rank); }) &&
           std::ranges::all_of(later.birth_by_clock,
                               [&](const auto& birth) {
                                 const auto end = end_by_clock.find(birth.first);
                                 return end == end_by_clock.end() || birth.second <= end->second;
                               }) &&
           std::ranges::all_of(later.generation_of_series, [&](const auto& theirs) {
             const auto ours = generation_of_series.find(theirs.first);
             return ours == generation_of_series.end() || ours->second == theirs.second;
           });
  }

  bool CanTake(const ProcessSet& later, Counts counts) const {
    if (!CouldRunWith(later)) return false;
    const bool any_stale_id = has_stale_id || later.has_stale_id;
    if (counts == Counts::kEqual)
      return replaced == later.replaced || !(is_joining || later.is_joining || any_stale_id);
    // Ended ranks with another count may be the last attempt's, on a node that is slow to restart.
    return replaced == later.replaced && (alive == later.alive || any_stale_id);
  }

  void Take(const ProcessSet& later) {
    ranks.insert(later.ranks.begin(), later.ranks.end());
    for (const auto& [clock, end] : later.end_by_clock) {
      end_by_clock[clock] = std::max(end_by_clock[clock], end);
    }
    generation_of_series.insert(later.generation_of_series.begin(),
                                later.generation_of_series.end());
    replaced |= later.replaced;
    alive |= later.alive;
    is_joining |= later.is_joining;
    has_stale_id |= later.has_stale_id;
  }
};

// A job may use only subgroups. Launchers reuse their default address, so equal variables join only
// sets with different ranks that ran at the same time.
void JoinByLauncher(const std::vector<Process>& processes,
                    const std::vector<Generation>& generations, Counts counts, DisjointSets& jobs) {
  using Launcher = std::tuple<std::string, std::string, int, int>;
  std::vector<ProcessSet> sets;
  std::map<std::pair<Launcher, int>, size_t> positions;
  std::vector<std::pair<Launcher, int>> launcher_and_agent_restarts;  // Per set.
  for (int p = 0; p < std::ssize(processes); ++p) {
    const Launch& launch = processes[p].launch;
    if (FirstClaim(launch).rank < 0) continue;
    const Launcher launcher{launch.job_id, launch.master,
                            launch.restart_count - launch.agent_restarts,
                            FirstClaim(launch).world_size};
    const auto [at, is_new] = positions.try_emplace({launcher, jobs.Find(p)}, sets.size());
    if (is_new) {
      sets.push_back({.process = p});
      launcher_and_agent_restarts.emplace_back(launcher, 0);
    }
    sets[at->second].Add(processes[p], generations[p]);
    int& restarts = launcher_and_agent_restarts[at->second].second;
    if (counts == Counts::kEqual) restarts = std::max(restarts, launch.agent_restarts);
  }

  std::map<std::pair<Launcher, int>, ProcessSet*> newest;
  for (size_t i = 0; i < sets.size(); ++i) {
    ProcessSet*& current = newest[launcher_and_agent_restarts[i]];
    if (current != nullptr && current->CanTake(sets[i], counts)) {
      current->Take(sets[i]);
      jobs.Join(sets[i].process, current->process);
    } else {
      current = &sets[i];
    }
  }
}

}  // namespace

const RankClaim& FirstClaim(const Launch& launch) {
  if (launch.torch.rank >= 0) return launch.torch;
  return launch.mpi.rank >= 0 ? launch.mpi : launch.slurm;
}

std::vector<std::vector<Process>> GroupIntoJobs(std::vector<Process> processes) {
  processes = NewestSamples(std::move(processes));
  std::ranges::sort(processes, {}, [](const Process& p) {
    return std::tuple<Nanos, const std::string&, int>(BirthOf(p) + p.unix_offset, p.host, p.pid);
  });
  ResolveAliases(processes);
  const std::vector<Generation> generations = FindGenerations(processes);
  DisjointSets jobs(processes.size());
  JoinByCommunicator(processes, generations, jobs);
  JoinByLauncher(processes, generations, Counts::kEqual, jobs);
  if (std::ranges::any_of(processes, [](const Process& p) { return p.launch.agent_restarts > 0; }))
    JoinByLauncher(processes, generations, Counts::kMayDiffer, jobs);

  std::vector<std::vector<Process>> groups;
  absl::flat_hash_map<int, size_t> group_of_job;
  for (int p = 0; p < std::ssize(processes); ++p) {
    const auto [at, is_new] = group_of_job.try_emplace(jobs.Find(p), groups.size());
    if (is_new) groups.emplace_back();
    groups[at->second].push_back(std::move(processes[p]));
  }
  return groups;
}

}  // namespace ncclspy
