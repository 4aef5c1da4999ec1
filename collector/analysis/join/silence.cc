#include "collector/analysis/join/silence.h"

#include <algorithm>
#include <map>
#include <set>

namespace ncclspy {
namespace {

// The ranks that reported an error or a timeout, or that died.
std::set<int> FailedRanks(const std::vector<Process>& logged, std::span<const Event> events) {
  std::set<int> failed;
  for (const Process& process : logged) {
    if (process.watchdog_reported) failed.insert(process.launch.torch.rank);
  }
  for (const Event& event : events) {
    // These name ranks that did not speak for themselves, or that all say the same.
    const bool is_hearsay = event.code == Code::kRankMissing || event.code == Code::kJobKilled ||
                            event.code == Code::kLauncherReport;
    if (!is_hearsay && (event.role == Role::kConsequence || event.role >= Role::kDeath))
      failed.insert(event.ranks.begin(), event.ranks.end());
  }
  return failed;
}

// Whether the logs carry this rank's output: it wrote there, or one file holds both its neighbours.
bool WouldBeHeard(const std::map<int, std::string>& file_of_rank, int rank, int size) {
  // At either end of the job, the two ranks next to it stand for its neighbours.
  const auto below = file_of_rank.find(rank == 0 ? 2 : rank - 1);
  const auto above = file_of_rank.find(rank + 1 == size ? rank - 2 : rank + 1);
  return file_of_rank.contains(rank) ||
         (below != file_of_rank.end() && above != file_of_rank.end() &&
          below->second == above->second);
}

}  // namespace

std::string MarkSilentRanks(std::vector<Process>& logged, std::span<const Event> events) {
  int size = 0;
  Output output = Output::kNone;
  std::map<int, std::string> file_of_rank;
  std::map<int, size_t> process_of_rank;
  for (size_t p = 0; p < logged.size(); ++p) {
    const RankClaim& claim = logged[p].launch.torch;
    size = std::max(size, claim.world_size);
    output = std::max(output, logged[p].output);
    process_of_rank[claim.rank] = p;
    if (logged[p].output != Output::kNone) file_of_rank[claim.rank] = logged[p].path;
  }
  Membership world;  // A group of all ranks that timed out. Others do not list their members.
  bool subgroup_timed_out = false;
  bool was_told_to_dump = false;  // Ranks poll for that signal, so the rest may never have seen it.
  for (const Process& process : logged) {
    for (const Membership& group : process.memberships) {
      const bool spans_job = group.id == kDefaultGroupId || (group.size > 0 && group.size == size);
      if (group.timed_out && spans_job && world.id.empty())
        world = {.id = group.id, .name = group.name, .size = group.size};
      subgroup_timed_out |= group.timed_out && !spans_job;
      was_told_to_dump |= group.id == kDefaultGroupId && !group.timed_out;
    }
  }
  if (subgroup_timed_out) {
    // A rank that looks idle may be waiting in a subgroup whose timeout has not yet come.
    for (Process& process : logged) {
      for (Membership& group : process.memberships)
        group.collectives.issued_is_minimum |= !group.timed_out;
    }
  }
  if (world.id.empty() || subgroup_timed_out || output == Output::kPartial) return "";

  const std::set<int> failed = FailedRanks(logged, events);
  std::vector<int> silent;
  for (int rank = 0; rank < std::max(size, process_of_rank.rbegin()->first + 1); ++rank) {
    if (!failed.contains(rank) && WouldBeHeard(file_of_rank, rank, size)) silent.push_back(rank);
  }
  // One rank without a line is telling even in an excerpt, if the excerpt has all the others'.
  const bool all_but_one = std::ssize(failed) == size - 1 && size > 2;
  if (silent.empty() || (was_told_to_dump && !all_but_one)) return "";
  if (output == Output::kMayBeCut && !all_but_one)
    return "The log ends amid the timeouts, so a rank without one may have been cut off.";

  world.collectives.issued_is_minimum = true;
  for (const int rank : silent) {
    if (process_of_rank.try_emplace(rank, logged.size()).second) {
      logged.push_back({.path = logged.front().path,
                        .launch = {.torch = {rank, rank < size ? size : 0}},
                        .liveness = Liveness::kUnseen,
                        .memberships_incomplete = true});
    }
    Process& process = logged[process_of_rank[rank]];
    process.silent = true;
    world.rank = rank;
    if (std::ranges::count(process.memberships, world.id, &Membership::id) == 0)
      process.memberships.push_back(world);
    SetSource(process, Source::kLog);
  }
  return "";
}

}  // namespace ncclspy
