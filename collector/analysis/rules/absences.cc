#include "collector/analysis/rules/absences.h"

#include <algorithm>
#include <map>
#include <ranges>

#include "absl/strings/str_cat.h"
#include "collector/analysis/blame/habits.h"
#include "collector/analysis/blame/sides.h"
#include "collector/analysis/rules/nccl_errors.h"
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

// Destroying waits only for the members on the same host, so it can have returned.
bool HasDestroyed(const Job& job, const Pairing& pairing, int rank_index) {
  const auto participant =
      std::ranges::find(pairing.participants, rank_index, &Participant::rank_index);
  return participant != pairing.participants.end() && participant->member != nullptr &&
         job.MembershipOf(*participant->member).state == CommState::kDestroyed;
}

// When most of a communicator is absent from a call, those who made it may be the odd ones.
std::optional<Candidate> BlameLoneCallers(const ReplayedJob& replayed,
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
    return replayed.graph.stops[root.first].state == StopPoint::kStreamStuck;
  };
  if (std::ranges::any_of(roots, stream_stuck) || std::ranges::none_of(roots, is_absent))
    return std::nullopt;
  const Participant& participant = pairing.participants[blocked.waiters.front().step.participant];
  const bool is_new =
      EarlierCallsFromSite(job, *participant.member, participant.key, blocked.index) == 0 &&
      blocked.index > 1;
  const bool most_left =
      blocked.waiters.size() < blocked.absent.size() &&
      std::ranges::all_of(
          blocked.absent, [&](int rank_index) { return IsLeaving(replayed, rank_index); });
  const bool all_idle = std::ranges::all_of(
      blocked.absent, [&](int rank_index) { return roots.contains(rank_index); });
  const bool is_alone = all_idle && blocked.waiters.size() == 1 && blocked.absent.size() > 1;
  const bool repeats =
      is_alone && RepeatedOutOfTurn(job, *participant.member, participant.key, blocked.index);
  if (!most_left && !repeats && !(is_new && is_alone)) return std::nullopt;

  const Wait wait = replayed.WaitOf(blocked);
  Candidate cause{.kind = Kind::kMissing,
                  .culprits = wait.waiting,
                  .confidence = Confidence::kLikely,
                  .code = "CALL_EXTRA"};
  cause.summary =
      absl::StrCat("Only ", FormatRanks(wait.waiting), " issued ",
                   DescribePosition(job, pairing, blocked.index), AtSite(wait.call), ".");
  cause.reasons = {
      most_left ? RanksThat(wait.awaited, "has", "have") +
                      " finished without it, as happens when ranks get unequal amounts of data."
      : repeats ? "It repeats the call before it, which the job had not done at this point."
                : "No rank had called from that line before, and no other rank has now."};
  cause.first_divergence = replayed.DivergenceAt(blocked, cause.culprits);
  cause.waits = {wait};
  return cause;
}

void Explain(const ReplayedJob& replayed, int rank_index, const Root& root, Candidate& cause) {
  const Job& job = replayed.job();
  const int p = replayed.ProcessAt(rank_index);
  const Activity& activity = replayed.context.activities[p];
  const StopPoint& stop = replayed.graph.stops[rank_index];
  const auto they = [&](const char* singular, const char* plural) {
    return RanksThat(cause.culprits, singular, plural);
  };
  if (stop.state == StopPoint::kStreamStuck) {
    cause.kind = Kind::kStalled;
    cause.code = "STREAM_STUCK";
    const std::string position =
        DescribePosition(job, replayed.pairings.pairings[stop.step.pairing], stop.step.index);
    cause.summary =
        absl::StrCat("The GPU of ", FormatRanks(cause.culprits), " has not got through ", position,
                     ", which no other rank holds up.");
    cause.reasons = {
        "The host issued the call, so look at the kernels before it and at the GPU itself."};
    return;
  }
  const Pairing& pairing = replayed.PairingOf(*root.blocked);
  const std::string position = DescribePosition(job, pairing, root.blocked->index);
  const std::string tail =
      cause.culprits.size() > 1 && root.blocked->absent.size() < cause.culprits.size()
          ? "calls that others wait for, first " + position
          : position;
  const bool is_creation =
      pairing.kind == SequenceKey::kCreation || pairing.kind == SequenceKey::kSplits;
  if (is_creation) cause.kind = Kind::kInit;
  if (activity.in_teardown != nullptr && activity.aborted == 0) {
    cause.code = "RANK_IN_TEARDOWN";
    cause.summary = absl::StrCat(they("is", "are"), " in ", Name(activity.in_teardown->op),
                                 AtSite(ViewOf(job, p, *activity.in_teardown)),
                                 " without having issued ", tail, ".");
  } else if (EndedCleanly(job.processes[p])) {
    cause.code = "RANK_EXITED_EARLY";
    cause.summary =
        absl::StrCat(they("exited", "exited"), " with status 0 without having issued ", tail, ".");
  } else if (HasDestroyed(job, pairing, rank_index)) {
    cause.code = "RANK_IN_TEARDOWN";
    cause.summary =
        absl::StrCat(they("called", "called"), " CommDestroy without having issued ", tail, ".");
  } else {
    cause.code = is_creation                           ? "INIT_INCOMPLETE"
                 : pairing.kind == SequenceKey::kSends ? "P2P_NO_PARTNER"
                                                       : "RANK_MISSING";
    cause.summary =
        absl::StrCat(they("has", "have"), is_creation ? " not joined " : " not issued ", tail, ".");
  }
  const int waiter = replayed.ProcessAt(root.blocked->waiters.front().rank_index);
  const bool aborted_first =
      activity.aborted != 0 &&
      (replayed.context.activities[waiter].aborted == 0 ||
       (LossOfPeer(job.processes[waiter]) != nullptr && LossOfPeer(job.processes[p]) == nullptr));
  if (aborted_first && cause.code == "RANK_MISSING") {
    cause.code = "RANK_IN_TEARDOWN";
    cause.summary =
        absl::StrCat(they("called", "called"), " CommAbort without having issued ", tail, ".");
  }
  if (replayed.context.IsFrozen(p)) {
    cause.reasons.push_back(
        absl::StrCat("The process of rank ", job.ranks[rank_index].rank,
                     " is not running at all: it is stopped, traced or frozen."));
  }
  if (pairing.is_guessed && !is_creation)
    cause.reasons.push_back("The others reported a timeout there, and " +
                            FormatRanks(cause.culprits) + " reported none.");
  if (root.waited > 0) {
    const bool goes_on = !replayed.context.IsOver(p) && !replayed.context.IsOver(waiter);
    cause.reasons.push_back(absl::StrCat("The others ", goes_on ? "have waited " : "waited ",
                                         FormatDuration(root.waited), goes_on ? " so far." : "."));
  }
}

// Absent ranks that all stopped after one collective of their own may be stuck in it instead.
bool StoppedTogether(const ReplayedJob& replayed, const std::map<int, Root>& roots,
                     int rank_index) {
  const std::vector<ReplayStep>& steps = replayed.pairings.steps[rank_index];
  if (steps.empty()) return false;
  const Pairing& pairing = replayed.pairings.pairings[steps.back().pairing];
  return pairing.participants.size() > 1 &&
         pairing.participants[steps.back().participant].completed < steps.back().index &&
         std::ranges::all_of(
             pairing.participants,
             [&](const Participant& participant) {
               return roots.contains(participant.rank_index);
             });
}

// Whether the rank is known not to be stuck in its own last operation.
bool OwnCallsFinished(const ReplayedJob& replayed, int rank_index) {
  const std::vector<ReplayStep>& steps = replayed.pairings.steps[rank_index];
  // A stream may also be waiting for an event, or for a call whose record is gone.
  if (replayed.graph.stops[rank_index].state == StopPoint::kStreamStuck) return false;
  if (steps.empty() || replayed.context.has_watchdog || IsLeaving(replayed, rank_index))
    return true;
  const Pairing& pairing = replayed.pairings.pairings[steps.back().pairing];
  return pairing.kind == SequenceKey::kSplits ||
         pairing.participants[steps.back().participant].completed >= steps.back().index;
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

Candidate BlameRoots(const ReplayedJob& replayed, const std::map<int, Root>& roots) {
  const Job& job = replayed.job();
  const std::vector<int> rank_indices = RankIndicesOf(roots);
  const auto& [first_index, first] = *std::ranges::max_element(roots, {}, [&](const auto& root) {
    return std::pair(replayed.graph.stops[root.first].state == StopPoint::kFree,
                     root.second.waited);
  });
  if (first.blocked != nullptr) {
    if (auto cause = BlameLoneCallers(replayed, roots, *first.blocked)) {
      cause->waited = first.waited;
      return *cause;
    }
  }
  Candidate cause{
      .kind = Kind::kMissing, .culprits = RanksOf(job, rank_indices), .waited = first.waited};
  Explain(replayed, first_index, first, cause);
  cause.waits = replayed.WaitsLeadingTo(rank_indices);
  const ReplayStep& own = replayed.graph.stops[first_index].step;
  cause.first_divergence = replayed.DivergenceAt(
      cause.kind == Kind::kStalled ? BlockedCall{.pairing = own.pairing, .index = own.index}
                                   : *first.blocked,
      cause.culprits);
  if (first.blocked != nullptr)
    cause.waiting_site = replayed.WaitingSite(first.blocked->waiters.front());

  const bool together = StoppedTogether(replayed, roots, first_index);
  if (together)
    cause.reasons.emplace_back(
        "They all stopped after the same collective, and may be stuck in it; "
        "NCCLSPY_GPU_PROGRESS=1 would tell.");
  // Without word from the GPU, one of several absent ranks may be waiting for another of them.
  const bool all_seen =
      AllSeen(job) && !job.processes[replayed.ProcessAt(first_index)].memberships_incomplete;
  const bool is_long = first.waited >= replayed.context.options.stall_after ||
                       EndedCleanly(job.processes[replayed.ProcessAt(first_index)]);
  const bool certain = is_long && OwnCallsFinished(replayed, first_index) && !together &&
                       all_seen && roots.size() == 1 && AllWaitsAreProven(replayed, first_index);
  cause.confidence = certain ? Confidence::kCertain : Confidence::kLikely;
  return cause;
}

}  // namespace

Absences FindAbsences(const ReplayedJob& replayed, std::vector<Finding>& warnings) {
  const Roots roots = FindRoots(replayed, warnings);
  Absences found{.longest = roots.longest};
  if (!roots.sure.empty()) found.cause = BlameRoots(replayed, roots.sure);
  if (!roots.doubtful.empty()) {
    const std::vector<int> rank_indices = RankIndicesOf(roots.doubtful);
    found.behind_unseen =
        Candidate{.kind = Kind::kUnknown,
                  .confidence = Confidence::kUnknown,
                  .code = "WAITING_ON_UNSEEN",
                  .summary = absl::StrCat(
                      RanksThat(RanksOf(replayed.job(), rank_indices), "is", "are"),
                      " awaited, but may be waiting for ranks on other nodes or not recorded."),
                  .waits = replayed.WaitsLeadingTo(rank_indices),
                  .waited = found.longest.waited,
                  .waiting_site = found.longest.site};
  }
  return found;
}

}  // namespace ncclspy
