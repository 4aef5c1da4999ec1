#include <algorithm>
#include <ranges>
#include <set>

#include "absl/strings/str_cat.h"
#include "collector/analysis/activity/exceptions.h"
#include "collector/analysis/activity/live_stacks.h"
#include "collector/analysis/blame/habits.h"
#include "collector/analysis/rules/absence_reasons.h"
#include "collector/analysis/rules/rules.h"
#include "collector/model/wording.h"

namespace ncclspy {
namespace {

std::vector<int> RankIndicesOf(const std::map<int, Root>& roots) {
  std::vector<int> rank_indices;
  rank_indices.reserve(roots.size());
  for (const auto& [rank_index, root] : roots) rank_indices.push_back(rank_index);
  return rank_indices;
}

bool IsLeaving(const ReplayedJob& replayed, int rank_index) {
  const int p = replayed.ProcessAt(rank_index);
  return EndedCleanly(replayed.job().processes[p]) ||
         replayed.context.activities[p].in_teardown != nullptr;
}

// When most of a communicator is absent from a call, those who made it may be the odd ones.
std::optional<Verdict> BlameLoneCallers(const ReplayedJob& replayed,
                                        const std::map<int, Root>& roots,
                                        const BlockedCall& blocked) {
  const Job& job = replayed.job();
  const Pairing& pairing = replayed.PairingOf(blocked);
  if (pairing.kind != SequenceKey::kCollectives || pairing.has_unseen ||
      blocked.waiters.size() > blocked.absent.size())
    return std::nullopt;
  const auto is_absent = [&](const auto& root) {
    return std::ranges::find(blocked.absent, root.first) != blocked.absent.end();
  };
  const auto stream_stuck = [&](const auto& root) {
    return replayed.StateOf(root.first) == StopPoint::kStreamStuck;
  };
  // An exception or an abort says why a rank is absent, which habit only guesses.
  const auto gave_up = [&](int rank_index) {
    const Activity& activity = replayed.ActivityOf(rank_index);
    return activity.exception != nullptr ||
           (activity.in_teardown != nullptr && activity.in_teardown->op == Op::kAbort) ||
           (activity.aborted != 0 && !EndedCleanly(replayed.ProcessOfIndex(rank_index)) &&
            replayed.ActivityOf(blocked.waiters.front().rank_index).aborted == 0);
  };
  if (std::ranges::any_of(roots, stream_stuck) || std::ranges::none_of(roots, is_absent) ||
      std::ranges::any_of(blocked.absent, gave_up))
    return std::nullopt;
  const Participant& participant = pairing.participants[blocked.waiters.front().step.participant];
  const bool is_new =
      EarlierCallsFromSite(job, participant, blocked.index) == 0 && blocked.index > 1;
  const bool most_left =
      blocked.waiters.size() < blocked.absent.size() &&
      std::ranges::all_of(
          blocked.absent, [&](int rank_index) { return IsLeaving(replayed, rank_index); });
  const bool all_idle = std::ranges::all_of(
      blocked.absent, [&](int rank_index) { return roots.contains(rank_index); });
  const bool is_alone = all_idle && blocked.waiters.size() == 1 && blocked.absent.size() > 1;
  const bool repeats = is_alone && RepeatedOutOfTurn(job, participant, blocked.index);
  const bool raised = std::ranges::all_of(blocked.waiters, [&](const BlockedCall::Waiter& waiter) {
    return waiter.step.call != nullptr &&
           ExceptionBehind(replayed.ProcessOfIndex(waiter.rank_index), *waiter.step.call) !=
               nullptr;
  });
  if (!raised && !most_left && !repeats && !(is_new && is_alone)) return std::nullopt;

  const Wait wait = replayed.WaitOf(blocked);
  Verdict verdict{.kind = Kind::kMissing,
                  .culprits = wait.waiting,
                  .confidence = Confidence::kLikely,
                  .code = Code::kCallExtra};
  verdict.summary =
      absl::StrCat("Only ", FormatRanks(wait.waiting), " issued ",
                   replayed.Position(blocked.pairing, blocked.index), AtSite(wait.call), ".");
  verdict.reasons = {
      raised      ? "That call was made while handling the exception."
      : most_left ? RanksThat(wait.awaited, "has", "have") +
                        " finished without it, as happens when ranks get unequal amounts of data."
      : repeats   ? "It repeats the call before it, which the job had not done at this point."
                  : "No rank had called from that line before, and no other rank has now."};
  verdict.first_divergence = replayed.DivergenceAt(blocked, verdict.culprits);
  verdict.waits = {wait};
  return verdict;
}

// Whether the rank is known not to be stuck in its own last operation.
bool OwnCallsFinished(const ReplayedJob& replayed, int rank_index) {
  // A stream may also be waiting for an event, or for a call whose record is gone.
  return replayed.StateOf(rank_index) != StopPoint::kStreamStuck &&
         (IsLeaving(replayed, rank_index) || replayed.pairings.steps[rank_index].empty() ||
          replayed.context.LastCallsFinished(replayed.ProcessAt(rank_index)));
}

// If ranks 0 and 1 are absent, and the last operation of one of them was between just those two,
// they may be stuck in that instead.
bool MayBeStuckTogether(const ReplayedJob& replayed, const std::map<int, Root>& roots) {
  std::set<int> unfinished;  // Pairings; many absent ranks may share one.
  for (const int rank_index : roots | std::views::keys) {
    const std::vector<ReplayStep>& steps = replayed.pairings.steps[rank_index];
    if (steps.empty() || replayed.ProcessOfIndex(rank_index).inspection ||
        OwnCallsFinished(replayed, rank_index))
      continue;
    const ReplayStep& last = steps.back();
    const Pairing& pairing = replayed.pairings.pairings[last.pairing];
    if (pairing.participants[last.participant].completed < last.index)
      unfinished.insert(last.pairing);
  }
  const auto is_absent = [&](const Participant& other) { return roots.contains(other.rank_index); };
  return std::ranges::any_of(unfinished, [&](int pairing) {
    const auto& participants = replayed.pairings.pairings[pairing].participants;
    // A copy to itself waits for nobody.
    return participants.front().rank_index != participants.back().rank_index &&
           std::ranges::all_of(participants, is_absent);
  });
}

// Whether every rank that waits for the root, however indirectly, does so without an assumption.
bool AllWaitsAreProven(const ReplayedJob& replayed, int root) {
  const auto victims = [&](bool only_proven) {
    std::vector<bool> leads(replayed.job().ranks.size());
    leads[root] = true;
    for (const BlockedCall& blocked : replayed.graph.blocked_calls | std::views::reverse) {
      if (only_proven && (!blocked.proven || replayed.PairingOf(blocked).is_guessed)) continue;
      if (std::ranges::none_of(blocked.absent, [&](int rank_index) { return leads[rank_index]; }))
        continue;
      for (const BlockedCall::Waiter& waiter : blocked.waiters) leads[waiter.rank_index] = true;
    }
    return leads;
  };
  return victims(true) == victims(false);
}

// Whether the others may be waiting by design, as for a checkpoint: at a line that is new, or at
// which they have waited about as long before.
bool MayBePlanned(const ReplayedJob& replayed, int rank_index, const Root& root) {
  const auto is_planned = [&](const BlockedCall::Waiter& waiter) {
    const Process& process = replayed.ProcessOfIndex(waiter.rank_index);
    if (waiter.step.call == nullptr || !process.has(Facet::kHeartbeat) ||
        replayed.ActivityOf(waiter.rank_index).aborted != 0)
      return false;
    return !NeverPausedLonger(process, *waiter.step.call,
                              replayed.context.options.stall_after / 2 - 1);
  };
  return root.waited < kLongestPlannedWait && !IsLeaving(replayed, rank_index) &&
         std::ranges::all_of(
             replayed.graph.blocked_calls,
             [&](const BlockedCall& blocked) {
               return std::ranges::count(blocked.absent, rank_index) == 0 ||
                      std::ranges::any_of(blocked.waiters, is_planned);
             });
}

// Rank 0 waits in its final barrier, #72, and rank 1 made its own as #71. Then rank 1 may have left
// nothing out, and rank 0 made one call too many.
bool MayBeOneCallAhead(const ReplayedJob& replayed, int rank_index, const Root& root) {
  if (root.blocked == nullptr || root.blocked->index < 2) return false;
  const Pairing& pairing = replayed.PairingOf(*root.blocked);
  const auto site_at = [&](const Participant& participant, uint64_t index) {
    return participant.member == nullptr
               ? 0
               : SiteOf(replayed.job().ProcessOf(*participant.member),
                        FindRecord(replayed.job(), *participant.member, participant.key, index));
  };
  const uint64_t index = root.blocked->index;
  const Participant& waiter = pairing.participants[root.blocked->waiters.front().step.participant];
  const uint64_t last = site_at(*FindParticipant(pairing, rank_index), index - 1);
  return last != 0 && last == site_at(waiter, index) && last != site_at(waiter, index - 1);
}

Verdict BlameRoots(const ReplayedJob& replayed, const std::map<int, Root>& roots) {
  const Job& job = replayed.job();
  const std::vector<int> rank_indices = RankIndicesOf(roots);
  const auto& [first_index, first] = *std::ranges::max_element(roots, {}, [&](const auto& root) {
    return std::pair(replayed.StateOf(root.first) == StopPoint::kFree, root.second.waited);
  });
  if (first.blocked != nullptr &&
      UnlaunchedCall(replayed, first_index, *first.blocked) == nullptr) {
    if (auto verdict = BlameLoneCallers(replayed, roots, *first.blocked)) {
      verdict->waited = first.waited;
      return *verdict;
    }
  }
  Verdict verdict{
      .kind = Kind::kMissing, .culprits = RanksOf(job, rank_indices), .waited = first.waited};
  ExplainAbsence(replayed, first_index, first, verdict);
  verdict.waits = replayed.WaitsLeadingTo(rank_indices);
  const ReplayStep& own = replayed.graph.stops[first_index].step;
  verdict.first_divergence = replayed.DivergenceAt(
      verdict.kind == Kind::kStalled ? BlockedCall{.pairing = own.pairing, .index = own.index}
                                     : *first.blocked,
      verdict.culprits);
  if (first.blocked != nullptr)
    verdict.waiting_site = replayed.WaitingSite(first.blocked->waiters.front());

  if (MayBeStuckTogether(replayed, roots)) {
    verdict.culprits.clear();
    for (Side& side : verdict.first_divergence->sides) side.diverged = false;
    verdict.reasons.emplace_back(
        "They may be stuck in an earlier operation among themselves, so none is blamed; "
        "NCCLSPY_GPU_PROGRESS=1 would tell.");
  }
  const Occupation occupation = replayed.ActivityOf(first_index).occupation;
  if (MayAwaitRanks(occupation) && verdict.kind != Kind::kStalled) {
    verdict.reasons.push_back(absl::StrCat("Rank ", job.ranks[first_index].rank, " is in ",
                                           Describe(occupation),
                                           ", which may wait for other ranks in turn."));
  }
  const bool may_be_planned =
      replayed.ActivityOf(first_index).exception == nullptr &&
      (verdict.code == Code::kStoreWait || verdict.code == Code::kRankMissing ||
       verdict.code == Code::kP2pNoPartner || verdict.code == Code::kTeardownIncomplete) &&
      MayBePlanned(replayed, first_index, first);
  if (may_be_planned) {
    verdict.reasons.emplace_back(
        "The line where they wait is new, or has been slow before. If this is a checkpoint, raise "
        "--stall-after.");
  }
  // Without word from the GPU, one of several absent ranks may be waiting for another of them.
  const bool all_seen =
      AllSeen(job) && !replayed.ProcessOfIndex(first_index).memberships_incomplete;
  const bool is_long = first.waited >= replayed.context.options.stall_after ||
                       EndedCleanly(replayed.ProcessOfIndex(first_index));
  const bool certain = is_long && !may_be_planned && OwnCallsFinished(replayed, first_index) &&
                       all_seen && roots.size() == 1 && !MayAwaitRanks(occupation) &&
                       !MayBeOneCallAhead(replayed, first_index, first) &&
                       AllWaitsAreProven(replayed, first_index);
  verdict.confidence = certain ? Confidence::kCertain : Confidence::kLikely;
  return verdict;
}

bool WaitsUnrecorded(const ReplayedJob& replayed, int rank_index) {
  const Occupation occupation = replayed.ActivityOf(rank_index).occupation;
  return occupation == Occupation::kCollective || occupation == Occupation::kLock;
}

// Ranks 0 and 2 sit in MPI_Barrier, which rank 1 skipped to wait for them in NCCL. They look
// absent, but it is a cycle, and the smaller side left the path.
std::optional<Verdict> CycleThroughUnrecordedWait(const ReplayedJob& replayed,
                                                  const std::map<int, Root>& roots) {
  const std::vector<int> rank_indices = RankIndicesOf(roots);
  const Root& first = roots.begin()->second;
  const Occupation occupation = replayed.ActivityOf(rank_indices.front()).occupation;
  std::vector<Wait> waits = replayed.WaitsLeadingTo(rank_indices);
  std::vector<int> others;
  for (const Wait& wait : waits)
    others.insert(others.end(), wait.waiting.begin(), wait.waiting.end());
  others = Ascending(std::move(others));
  if (first.blocked == nullptr || others.size() > roots.size() ||
      (others.size() == roots.size() && occupation == Occupation::kLock))
    return std::nullopt;
  Verdict verdict{.kind = Kind::kDeadlock,
                  .culprits = others.size() < roots.size() ? others : std::vector<int>{},
                  .confidence = Confidence::kLikely,
                  .code = Code::kUnrecordedWait,
                  .reasons = {DescribeFolds(FoldLiveStacks(replayed.context))},
                  .waits = std::move(waits),
                  .waited = first.waited};
  verdict.summary = absl::StrCat(RanksThat(others, "waits", "wait"), " in ",
                                 replayed.Position(first.blocked->pairing, first.blocked->index),
                                 ", and ", FormatRanks(RanksOf(replayed.job(), rank_indices)),
                                 " in ", Describe(occupation), ".");
  verdict.first_divergence = replayed.DivergenceAt(*first.blocked, verdict.culprits);
  return verdict;
}

Verdict VerdictOfRoots(const ReplayedJob& replayed, const std::map<int, Root>& roots) {
  std::map<int, Root> idle = roots;
  std::erase_if(idle, [&](const auto& root) { return WaitsUnrecorded(replayed, root.first); });
  if (idle.empty()) {
    if (auto cycle = CycleThroughUnrecordedWait(replayed, roots)) return *std::move(cycle);
    return BlameRoots(replayed, roots);
  }
  Verdict verdict = BlameRoots(replayed, idle);
  if (idle.size() < roots.size()) {
    verdict.confidence = Confidence::kLikely;
    verdict.reasons.push_back(DescribeFolds(FoldLiveStacks(replayed.context)));
  }
  return verdict;
}

}  // namespace

// Blames the roots of the wait-for graph: ranks that others wait for, and that wait for nobody.
void ProposeAbsences(const Facts& facts, Proposals& proposals) {
  const Roots& roots = facts.roots;
  if (!roots.sure.empty()) {
    const Process& absent = facts.replayed.ProcessOfIndex(roots.sure.begin()->first);
    proposals
        .Add(absent.has(Facet::kLatestCalls) ? Rule::kAbsence : Rule::kLoggedAbsence,
             VerdictOfRoots(facts.replayed, roots.sure))
        .yields_to_log = !absent.has(Facet::kHeartbeat);
  }
  if (roots.doubtful.empty()) return;
  const std::vector<int> rank_indices = RankIndicesOf(roots.doubtful);
  proposals.Add(
      Rule::kWaitOnUnseen,
      {.kind = Kind::kUnknown,
       .confidence = Confidence::kUnknown,
       .code = Code::kWaitingOnUnseen,
       .summary = RanksThat(RanksOf(facts.job, rank_indices), "is", "are") +
                  " awaited, but may be waiting for ranks on other nodes or not recorded.",
       .waits = facts.replayed.WaitsLeadingTo(rank_indices),
       .waited = roots.longest.waited,
       .waiting_site = roots.longest.site});
}

}  // namespace ncclspy
