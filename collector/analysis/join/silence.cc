#include "collector/analysis/join/silence.h"

#include <algorithm>
#include <map>
#include <set>

#include "absl/strings/str_cat.h"
#include "collector/analysis/join/nameless_errors.h"
#include "collector/analysis/thresholds.h"
#include "collector/model/wording.h"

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
  failed.erase(-1);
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

// With one rank on each host, no rank's output vouches for its neighbour's.
bool HasOneRankPerHost(const std::vector<Process>& logged) {
  std::set<std::string_view> hosts;
  return std::ranges::all_of(logged, [&](const Process& process) {
    return !process.host.empty() && hosts.insert(process.host).second;
  });
}

// What the logs show of the groups that timed out.
struct Timeouts {
  Membership world;      // A group of all ranks that timed out. Others do not list their members.
  Op op = Op::kUnknown;  // The first call that timed out in it.
  bool in_subgroup = false;
  bool told_to_dump = false;  // Ranks poll for that signal, so the rest may never have seen it.
};

Timeouts TimeoutsOf(const std::vector<Process>& logged, int size) {
  Timeouts timeouts;
  for (const Process& process : logged) {
    for (const Membership& group : process.memberships) {
      const bool spans_job = group.id == kDefaultGroupId || group.name == "world" ||
                             (group.size > 0 && group.size == size);
      if (group.timed_out && spans_job && timeouts.world.id.empty())
        timeouts.world = {.id = group.id, .name = group.name, .size = group.size};
      timeouts.in_subgroup |= group.timed_out && !spans_job;
      timeouts.told_to_dump |= group.id == kDefaultGroupId && !group.timed_out;
    }
    for (const Call& call : process.calls) {
      if (timeouts.op == Op::kUnknown && call.membership != kNoMembership &&
          process.memberships[call.membership].id == timeouts.world.id)
        timeouts.op = call.op;
    }
  }
  return timeouts;
}

// Ranks time out one by one, as they had entered the call, and a launcher stops the rest as soon as
// the first has aborted.
bool LauncherCutTheWaitShort(std::span<const Event> events) {
  const auto timeout = std::ranges::find(events, Code::kWatchdogTimeout, &Event::code);
  const auto abort = std::ranges::find(events, Code::kNcclCommAbort, &Event::code);
  const auto is_timed = [&](auto event) {
    return event != events.end() && event->circumstances && event->circumstances->is_timed;
  };
  if (is_timed(timeout) && is_timed(abort) &&
      (abort->log_time - timeout->log_time) * kSecond >= kSpreadOfTimeouts)
    return false;
  return std::ranges::any_of(events, [](const Event& event) {
    return event.exit_status != 0 || event.code == Code::kLauncherReport;
  });
}

void AddSilentRanks(const std::vector<int>& silent, Membership world, int size,
                    std::vector<Process>& logged) {
  std::map<int, size_t> process_of_rank;
  for (size_t p = 0; p < logged.size(); ++p) process_of_rank[logged[p].launch.torch.rank] = p;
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
}

}  // namespace

std::string MarkSilentRanks(std::vector<Process>& logged, std::span<const Event> events) {
  int size = 0;
  int least_size = 0;
  Output output = Output::kNone;
  std::map<int, std::string> file_of_rank;
  for (const Process& process : logged) {
    const RankClaim& claim = process.launch.torch;
    size = std::max(size, claim.world_size);
    least_size = std::max({least_size, size, claim.rank + 1});
    output = std::max(output, process.output);
    if (process.output != Output::kNone) file_of_rank[claim.rank] = process.path;
  }
  const Timeouts timeouts = TimeoutsOf(logged, size);
  if (timeouts.in_subgroup) {
    // A rank that looks idle may be waiting in a subgroup whose timeout has not yet come.
    for (Process& process : logged) {
      for (Membership& group : process.memberships)
        group.collectives.issued_is_minimum |= !group.timed_out;
    }
  }
  if (timeouts.world.id.empty() || timeouts.in_subgroup || output == Output::kPartial) return "";
  least_size = std::max(least_size, timeouts.world.size);

  const std::set<int> failed = FailedRanks(logged, events);
  const bool one_is_left = std::ssize(failed) == least_size - 1;
  const bool it_raised = one_is_left && std::ranges::any_of(events, EndedANamelessProcess);
  const bool is_alone_on_host = HasOneRankPerHost(logged);
  std::vector<int> silent;
  for (int rank = 0; rank < least_size; ++rank) {
    const bool is_heard =
        is_alone_on_host ? file_of_rank.contains(rank) : WouldBeHeard(file_of_rank, rank, size);
    if (!failed.contains(rank) && (it_raised || is_heard)) silent.push_back(rank);
  }
  if (silent.empty()) return "";
  // Rank 0 is the one that saves and evaluates, and the usual root of a broadcast.
  const bool is_rank_0 = one_is_left && silent.front() == 0;
  // One rank without a line is telling even in an excerpt, if the excerpt has all the others'.
  const bool stands_out = it_raised || (one_is_left && size > 2) || (is_rank_0 && least_size > 3);
  if (timeouts.told_to_dump && !stands_out) return "";
  if (output == Output::kMayBeCut && !stands_out)
    return "The log ends amid the timeouts, so a rank without one may have been cut off.";

  const std::string who = RanksThat(silent, "logged no timeout, but ");
  const bool root_sends = timeouts.op == Op::kBroadcast || timeouts.op == Op::kScatter;
  if (HasRoot(timeouts.op) && !it_raised && !(root_sends && is_rank_0))
    return absl::StrCat(who, "some ranks finish a ", Name(timeouts.op), " early.");
  if (!it_raised && !is_rank_0 && !(one_is_left && least_size > 2) &&
      LauncherCutTheWaitShort(events))
    return who + "the launcher stopped the job at the first abort, perhaps before theirs was due.";
  AddSilentRanks(silent, timeouts.world, size, logged);
  return "";
}

}  // namespace ncclspy
