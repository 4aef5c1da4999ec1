#include "collector/sources/log/attribute/silence.h"

#include <algorithm>

#include "collector/sources/log/parsers/watchdog_lines.h"

namespace ncclspy {
namespace {

// A group of all ranks on which one timed out. Other groups do not say who their members are.
const Membership* TimedOutWorld(const LogRoster& roster) {
  for (const auto& [rank, process] : roster.processes) {
    for (const Membership& membership : process.memberships) {
      if (membership.timed_out && SpansTheJob(membership, roster)) return &membership;
    }
  }
  return nullptr;
}

// Whether the logs carry this rank's output: it wrote there, or one file holds both its neighbours.
bool WouldBeHeard(const LogRoster& roster, int rank) {
  if (roster.file_of_rank.contains(rank)) return true;
  // At either end of the job, the two ranks next to it stand for its neighbours.
  const int below = rank == 0 ? 2 : rank - 1;
  const int above = rank + 1 == roster.world_size ? rank - 2 : rank + 1;
  const auto one = roster.file_of_rank.find(below);
  const auto other = roster.file_of_rank.find(above);
  return one != roster.file_of_rank.end() && other != roster.file_of_rank.end() &&
         one->second == other->second;
}

// Whether some rank answered another's dump signal before timing out itself. Ranks poll for that
// signal, so the launcher can stop the rest before they have said anything.
bool DumpSignalCameFirst(const LogRoster& roster) {
  for (const auto& [rank, process] : roster.processes) {
    for (const Membership& membership : process.memberships) {
      if (membership.id == kDefaultGroupId && !membership.timed_out) return true;
    }
  }
  return false;
}

}  // namespace

void MarkSilentRanks(LogRoster& roster, bool may_be_cut) {
  const Membership* timed_out = TimedOutWorld(roster);
  if (timed_out == nullptr) return;
  Membership world{.id = timed_out->id, .name = timed_out->name, .size = timed_out->size};
  world.collectives.issued_is_minimum = true;

  std::vector<int> silent;
  const int ranks = std::max(roster.world_size, roster.processes.rbegin()->first + 1);
  for (int rank = 0; rank < ranks; ++rank) {
    if (!roster.failed.contains(rank) && WouldBeHeard(roster, rank)) silent.push_back(rank);
  }
  // One rank without a line is telling even in an excerpt, if the excerpt has all the others'.
  const bool all_but_one = static_cast<int>(roster.failed.size()) == roster.world_size - 1;
  const bool telling = all_but_one && roster.world_size > 2;
  if (silent.empty() || (!telling && DumpSignalCameFirst(roster))) return;
  if (may_be_cut && !telling) {
    roster.gaps.emplace_back(
        "The log ends amid the timeouts, so a rank without one may have been cut off.");
    return;
  }
  for (const int rank : silent) {
    Process& process = roster.processes[rank];
    process.silent = true;
    world.rank = rank;
    const auto is_world = [&](const Membership& other) { return other.id == world.id; };
    if (std::none_of(process.memberships.begin(), process.memberships.end(), is_world)) {
      AddLoggedMembership(process, world, {});
    }
  }
}

}  // namespace ncclspy
