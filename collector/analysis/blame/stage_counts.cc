#include "collector/analysis/blame/stage_counts.h"

#include <algorithm>
#include <compare>
#include <map>
#include <optional>
#include <set>

#include "collector/model/call_path.h"
#include "collector/model/wording.h"

namespace ncclspy {
namespace {

using Transfers = std::vector<const Call*>;

// A rank's transfers with one neighbour in its first step, on all communicators.
struct Link {
  Transfers sends;
  Transfers receives;
};

struct Stage {
  int rank = 0;
  std::map<int, Link> links;  // By the neighbour's rank.
  bool sent_first = false;
};

// Empty unless every one is on record, with its stack.
Transfers AllTransfersOf(const Process& process) {
  uint64_t issued = 0;
  for (const Membership& membership : process.memberships) {
    if (membership.peers_incomplete || !membership.has(Facet::kEveryCall)) return {};
    for (const PeerTraffic& traffic : membership.peers)
      issued += traffic.sends.issued + traffic.receives.issued;
  }
  if (issued > process.calls.size()) return {};
  Transfers transfers;
  for (const Call& call : process.calls) {
    if (IsSendOrRecv(call.op) && call.index != 0 && SiteOf(process, &call) != 0)
      transfers.push_back(&call);
  }
  return transfers.size() == issued && !process.memberships_incomplete ? transfers : Transfers();
}

// A stage with fewer microbatches to run may go on into its next step, and then seems to want more.
// The first step is over at an optimizer step, or at a call from outside the schedule's function.
CallList::Iterator EndOfSchedule(const Process& process, const Transfers& transfers) {
  const Stack& first = *process.StackOf(*transfers.front());
  size_t depth = MainFrames(first).size();
  for (const Call* call : transfers)
    depth = std::min(depth, SharedDepth(first, *process.StackOf(*call)));
  const auto passes_by = [&](const Call& call) {
    return LatestPassAt(*process.training, call.entered).value_or(BackwardPass{});
  };
  const auto steps_by = [&](const Call& call) {
    return passes_by(call).steps_before + (passes_by(call).stepped != 0);
  };
  return std::find_if(process.calls.IteratorTo(*transfers.front()), process.calls.end(),
                      [&](auto& call) {
                        const Stack* stack = process.StackOf(call);
                        return steps_by(call) > steps_by(*transfers.front()) ||
                               (stack != nullptr && !stack->python_is_earlier &&
                                SharedDepth(first, *stack) < depth);
                      });
}

// It is over too where a link comes back to a line that it had left, such as the warm-up's.
bool ReturnsToLine(const Process& process, const Transfers& earlier, const Call& call) {
  const auto is_same = [&](const Call* other) {
    return SiteOf(process, other) == SiteOf(process, &call);
  };
  return !earlier.empty() && !is_same(earlier.back()) && std::ranges::any_of(earlier, is_same);
}

std::optional<Stage> StageOf(const ReplayedJob& replayed, int rank) {
  const Job& job = replayed.job();
  const Process* process = job.ProcessOfRank(rank);
  if (process == nullptr) return std::nullopt;
  // A stage that waits for nothing may have more transfers to come.
  const Call* stop = replayed.graph.stops[RankIndexOf(job, rank)].step.call;
  if (replayed.StateOf(RankIndexOf(job, rank)) == StopPoint::kFree || stop == nullptr)
    return std::nullopt;
  const Transfers transfers = AllTransfersOf(*process);
  if (transfers.empty()) return std::nullopt;
  Stage stage{.rank = rank, .sent_first = transfers.front()->op == Op::kSend};
  CallList::Iterator end = EndOfSchedule(*process, transfers);
  for (const Call* call : transfers) {
    const int p = static_cast<int>(process - job.processes.data());
    Link& link = stage.links[ViewOf(job, p, *call).peer_rank];
    Transfers& earlier = call->op == Op::kSend ? link.sends : link.receives;
    const CallList::Iterator at = process->calls.IteratorTo(*call);
    if (at < end && ReturnsToLine(*process, earlier, *call)) end = at;
    if (at < end) earlier.push_back(call);
  }
  // So may one that is held up in the middle of its step, by a collective of its model's.
  if (process->calls.IteratorTo(*stop) < end && !IsSendOrRecv(stop->op)) return std::nullopt;
  return stage.links.size() <= 2 && !stage.links.contains(rank) ? std::optional(stage)
                                                                : std::nullopt;
}

// The rank's pipeline from its first stage, which sends before it receives, to its last.
std::vector<Stage> PipelineOf(const ReplayedJob& replayed, int rank) {
  std::vector<Stage> stages;
  std::set<int> seen;
  const auto extend_from = [&](int next) {
    while (seen.insert(next).second) {
      std::optional<Stage> stage = StageOf(replayed, next);
      if (!stage) return false;
      for (const auto& [neighbour, link] : stage->links) {
        if (!seen.contains(neighbour)) next = neighbour;
      }
      stages.push_back(*std::move(stage));
    }
    return true;
  };
  if (!extend_from(rank)) return {};
  std::ranges::reverse(stages);
  if (!extend_from(stages.back().links.begin()->first)) return {};
  if (stages.back().sent_first) std::ranges::reverse(stages);
  const bool is_chain = stages.size() >= 3 && stages.front().links.size() == 1 &&
                        stages.back().links.size() == 1 && stages.front().sent_first &&
                        !stages.back().sent_first;
  return is_chain ? stages : std::vector<Stage>();
}

// Link s leads to stage s. It is short if that stage awaits more than it was sent, and backed up if
// it takes less. A shortage spreads to the later links, and a backlog to the earlier ones:
//
//   microbatches   4 3 4   backed up, then short: the stage between takes and gives too few
//                  4 4 3   backed up as far as the last stage
//                  6 4 4   only the first link is backed up
//                  4 6 4   short, and the next stage does not await what is missing
//                  3 4 4   short, and the next stage awaits it too
//
// Returns an empty list for a pipeline in balance, and nothing where no one stage explains it.
std::optional<std::vector<int>> OddStageOf(std::vector<Stage>& stages) {
  const size_t last = stages.size() - 1;
  const auto sent = [&](size_t s) -> Transfers& {
    return stages[s - 1].links[stages[s].rank].sends;
  };
  const auto awaited = [&](size_t s) -> Transfers& {
    return stages[s].links[stages[s - 1].rank].receives;
  };
  const auto want = [&](size_t s) { return awaited(s).size() <=> sent(s).size(); };
  const auto stage = [&](size_t s) { return std::optional(std::vector{stages[s].rank}); };
  size_t backlog = 0;
  size_t shortage = 1;
  for (; shortage <= last && !std::is_gt(want(shortage)); ++shortage) {
    if (std::is_lt(want(shortage))) backlog = shortage;
  }
  if (backlog != 0 && backlog + 1 == shortage) return stage(backlog);
  if (shortage > last)
    return backlog == 0 ? std::vector<int>() : backlog == 1 ? stage(0) : std::nullopt;
  if (backlog != 0) return std::nullopt;
  if (shortage == last) return stage(last);
  // A host that runs ahead of its GPU has already passed on what it still awaits.
  const size_t next = shortage + 1;
  const bool passed_on = !sent(next).empty() && sent(next).back() > awaited(shortage).back();
  const bool next_agrees = std::is_gt(want(next)) || (std::is_eq(want(next)) && passed_on);
  return !next_agrees ? stage(shortage) : shortage == 1 ? stage(0) : std::nullopt;
}

}  // namespace

std::vector<int> StagesWithOtherCount(const ReplayedJob& replayed, const std::vector<int>& ranks) {
  std::vector<int> odd;
  std::set<int> examined;
  for (const int rank : ranks) {
    if (examined.contains(rank)) continue;
    std::vector<Stage> stages = PipelineOf(replayed, rank);
    const auto found = stages.empty() ? std::nullopt : OddStageOf(stages);
    if (!found) return {};
    odd.insert(odd.end(), found->begin(), found->end());
    for (const Stage& stage : stages) examined.insert(stage.rank);
  }
  return Ascending(std::move(odd));
}

}  // namespace ncclspy
