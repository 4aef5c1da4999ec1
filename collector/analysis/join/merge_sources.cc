#include "collector/analysis/join/merge_sources.h"

#include <algorithm>
#include <cstdlib>
#include <map>
#include <ranges>
#include <set>
#include <span>

#include "collector/analysis/thresholds.h"
#include "collector/model/queries.h"

namespace ncclspy {
namespace {

bool IsOfSameLaunch(const Call& a, const Call& b) {
  return a.group != 0 && a.group == b.group && a.thread == b.thread;
}

bool MovesDataOn(Backend backend, const Process& process, const Call& call) {
  return MovesData(call.op) && process.BackendOf(call.membership) == backend;
}

// The start of the launch that a dump's entry led to. PyTorch makes the entry just before the call.
size_t LaunchOf(const Process& recorded, const Process& dump, const Call& entry) {
  const CallList& calls = recorded.calls;
  auto call =
      std::ranges::lower_bound(calls, entry.entered - recorded.unix_offset, {}, &Call::entered);
  call = std::find_if(call, calls.end(), [&](const Call& c) {
    return MovesDataOn(dump.BackendOf(entry.membership), recorded, c);
  });
  while (call != calls.end() && call != calls.begin() && IsOfSameLaunch(*(call - 1), *call)) --call;
  return call - calls.begin();
}

// Its latest collective, send or receive, or null.
const Call* LastDataCall(const Process& process) {
  const auto last = std::find_if(process.calls.rbegin(), process.calls.rend(),
                                 [](const Call& c) { return MovesData(c.op); });
  return last == process.calls.rend() ? nullptr : &*last;
}

// Whether the rank launched more after its dump's last entry, so that the dump's counts are stale.
// A dump has the entries of one backend only.
bool HasOutrun(const Process& recorded, const Process& dump) {
  const Call* last = LastDataCall(dump);
  if (last == nullptr || last->entered == 0) return false;
  const auto launch =
      recorded.calls.begin() + static_cast<ptrdiff_t>(LaunchOf(recorded, dump, *last));
  return std::any_of(launch, recorded.calls.end(), [&](const Call& call) {
    return MovesDataOn(dump.BackendOf(last->membership), recorded, call) && &call != &*launch &&
           !IsOfSameLaunch(call, *launch);
  });
}

// Whether the recorded ranks launched nothing after the dumps were written.
bool AreCurrent(const Job& job, const std::vector<Process>& dumps) {
  Nanos written = 0;
  for (const Process& dump : dumps) {
    const Process* process = job.ProcessOfRank(dump.launch.torch.rank);
    if (process != nullptr && process->has(Facet::kHeartbeat) && HasOutrun(*process, dump))
      return false;
    if (dump.has(Facet::kLatestCalls)) written = std::max(written, dump.sampled);
  }
  return written == 0 || std::ranges::none_of(job.processes, [&](const Process& process) {
           const Call* last = LastDataCall(process);
           return process.has(Facet::kHeartbeat) && last != nullptr &&
                  last->entered + process.unix_offset > written + kClockSkew;
         });
}

// An outdated dump still shows what its calls were, but no longer that they were the last, or that
// they never finished.
void MarkOutdated(Process& dump) {
  for (Membership& membership : dump.memberships) {
    membership.timed_out = false;
    for (PeerTraffic& traffic : membership.peers)
      traffic.sends.issued_is_minimum = traffic.receives.issued_is_minimum = true;
    membership.collectives.issued_is_minimum = true;
    membership.collectives.completed.reset();
  }
  for (Call& call : dump.calls.Edit()) {
    if (call.progress != Progress::kDone) call.progress = Progress::kUnknown;
  }
}

// Gives recorded calls the state of their dump entries. An entry that was young when the dump was
// written was merely in flight.
void CopyProgress(const Process& dump, Process& recorded) {
  for (const Call& entry : dump.calls) {
    const bool hangs = dump.sampled - entry.entered >= kShortestHang && !EndedCleanly(recorded);
    if (entry.entered == 0 || !MovesData(entry.op) || (entry.progress != Progress::kDone && !hangs))
      continue;
    std::vector<Call>& calls = recorded.calls.Edit();
    const auto rest = std::span(calls).subspan(LaunchOf(recorded, dump, entry));
    for (Call& call : rest) {
      if (&call != rest.data() && !IsOfSameLaunch(call, rest.front())) break;
      // The ring may have lost the entry's own call.
      const bool fits = std::abs(call.entered + recorded.unix_offset - entry.entered) < kOneBurst &&
                        (call.op == entry.op || call.group != 0);
      if (fits && call.progress == Progress::kUnknown) call.progress = entry.progress;
    }
  }
}

// Adds the memberships whose ids are `wanted`, with their unfinished calls.
void AddMemberships(const Process& other, const std::set<std::string>& wanted, Process& process) {
  std::map<uint16_t, uint16_t> added;
  for (size_t m = 0; m < other.memberships.size() && process.memberships.size() < kNoMembership;
       ++m) {
    const std::string& id = other.memberships[m].id;
    if (!wanted.contains(id) || std::ranges::count(process.memberships, id, &Membership::id) > 0)
      continue;
    added[m] = process.memberships.size();
    process.memberships.push_back(other.memberships[m]);
  }
  std::vector<std::pair<size_t, Call>> insertions;  // A log's calls have no time, and go last.
  const Call* last = LastDataCall(process);
  for (Call call : other.calls) {
    if (!added.contains(call.membership) || call.progress == Progress::kDone) continue;
    const bool continues = !insertions.empty() && IsOfSameLaunch(insertions.back().second, call);
    const size_t position = continues           ? insertions.back().first
                            : call.entered != 0 ? LaunchOf(process, other, call)
                                                : process.calls.size();
    call.entered = position < process.calls.size() ? process.calls[position].entered
                   : last != nullptr               ? last->entered
                                                   : 0;
    call.membership = added[call.membership];
    if (call.stack != kNoStack) call.stack += process.stacks.size();
    insertions.emplace_back(position, call);
  }
  if (insertions.empty()) return;
  std::ranges::copy(other.stacks, std::back_inserter(process.stacks.Edit()));
  std::ranges::stable_sort(insertions, {}, [](const auto& insertion) { return insertion.first; });
  std::vector<Call>& calls = process.calls.Edit();
  for (const auto& [position, call] : insertions | std::views::reverse)
    calls.insert(calls.begin() + static_cast<ptrdiff_t>(position), call);
}

bool FitsInSize(const Job& job, const Process& other) {
  const int size = other.launch.torch.world_size;
  return size == 0 || size == std::ssize(job.ranks) || !AnyHas(job, Facet::kHeartbeat);
}

}  // namespace

bool AreDumpsOf(const Job& job, const std::vector<Process>& dumps) {
  Nanos end = 0;
  for (const Process& process : job.processes)
    end = std::max(end, process.last_alive + process.unix_offset);
  bool has_time = false;
  for (const Process& dump : dumps) {
    if (!FitsInSize(job, dump)) return false;
    const Nanos last = dump.calls.empty() ? 0 : dump.calls.back().entered;
    if (last == 0) continue;
    if (last < job.started_unix - kClockSkew || last > end + kClockSkew) return false;
    has_time = true;
  }
  return has_time;
}

int CountSharedPids(const Job& job, const std::vector<Process>& logged) {
  int shared = 0;
  int different = 0;
  for (const Process& other : logged) {
    if (!FitsInSize(job, other)) return -1;
    const Process* process = job.ProcessOfRank(other.launch.torch.rank);
    if (process != nullptr && process->pid != 0 && other.pid != 0)
      ++(process->pid == other.pid ? shared : different);
  }
  return shared == 0 && different > 0 ? -1 : shared;
}

void MergeSource(std::vector<Process> more, Job& job) {
  std::map<int, size_t> process_of_rank;
  for (const Rank& rank : job.ranks) {
    if (rank.process >= 0) process_of_rank[rank.rank] = rank.process;
  }
  const bool is_current = AreCurrent(job, more);
  const bool is_numbered =
      !job.ranks_are_assigned && process_of_rank.size() == job.processes.size();
  if (!is_current || !is_numbered) {
    job.gaps.emplace_back(
        is_numbered ? "The job went on after its dumps were written, so their counts were not used."
                    : "The calls in dumps and logs were not used, as the job's processes have no "
                      "rank numbers to match them by.");
  }
  if (!is_numbered) return;
  if (!is_current) std::ranges::for_each(more, MarkOutdated);

  const auto is_new = [&](const Process& other) {
    return other.launch.torch.rank >= 0 && !process_of_rank.contains(other.launch.torch.rank) &&
           (!other.memberships.empty() || !job.processes.front().has(Facet::kHeartbeat));
  };
  std::set<std::string> wanted;  // The communicators that reach beyond the job's own ranks.
  for (const Process& other : more | std::views::filter(is_new)) {
    for (const Membership& membership : other.memberships) wanted.insert(membership.id);
  }
  for (Process& other : more) {
    const auto known = process_of_rank.find(other.launch.torch.rank);
    if (known == process_of_rank.end()) {
      if (is_new(other)) job.processes.push_back(std::move(other));
      continue;
    }
    Process& process = job.processes[known->second];
    if (process.has(Facet::kHeartbeat)) CopyProgress(other, process);
    AddMemberships(other, wanted, process);
    if (process.host.empty()) process.host = other.host;
    if (process.pid == 0) process.pid = other.pid;
    process.silent |= other.silent && process.has(Facet::kHeartbeat);
    process.facets.Add(other.facets);
  }
  // All sources must number the ranks alike, whichever variables the launcher set.
  for (const auto& [rank, process] : process_of_rank) {
    RankClaim& claim = job.processes[process].launch.torch;
    if (claim.rank != rank) claim = {rank, static_cast<int>(job.ranks.size())};
  }
}

}  // namespace ncclspy
