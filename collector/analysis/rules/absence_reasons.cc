#include "collector/analysis/rules/absence_reasons.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "collector/analysis/match/store_waits.h"
#include "collector/analysis/rules/rules.h"
#include "collector/model/wording.h"

namespace ncclspy {
namespace {

// Destroying waits only for the members on the same host, so it can have returned.
bool HasDestroyed(const Job& job, const Pairing& pairing, int rank_index) {
  const Participant* participant = FindParticipant(pairing, rank_index);
  return participant != nullptr && participant->member != nullptr &&
         job.MembershipOf(*participant->member).state == CommState::kDestroyed;
}

}  // namespace

const Call* UnlaunchedCall(const ReplayedJob& replayed, int rank_index,
                           const BlockedCall& blocked) {
  const CallList& calls = replayed.ProcessOfIndex(rank_index).calls;
  const auto open = std::ranges::find(calls.Forwards(), std::default_sentinel,
                                      Outcome::kInOpenGroup, &Call::outcome);
  if (open != std::default_sentinel) return &calls[open.position()];
  const Participant& own = *FindParticipant(replayed.PairingOf(blocked), rank_index);
  const Call* awaited = blocked.waiters.front().step.call;
  if (own.member == nullptr || awaited == nullptr || awaited->from_graph) return nullptr;
  const Call* last = LatestCallOn(replayed.job(), *own.member,
                                  [&](const Call& call) { return SequenceKeyOf(call) == own.key; });
  if (last == nullptr || last->outcome != Outcome::kCaptured) return nullptr;
  // A capture that the waiter has made too is part of the program, and stands in for nothing.
  const Process& waiter = replayed.ProcessOfIndex(blocked.waiters.front().rank_index);
  const uint64_t site = SiteOf(replayed.ProcessOfIndex(rank_index), last);
  const bool is_shared = std::ranges::any_of(waiter.calls, [&](const Call& call) {
    return call.outcome == Outcome::kCaptured && SiteOf(waiter, &call) == site;
  });
  return is_shared ? nullptr : last;
}

void ExplainAbsence(const ReplayedJob& replayed, int rank_index, const Root& root,
                    Verdict& verdict) {
  const Job& job = replayed.job();
  const int p = replayed.ProcessAt(rank_index);
  const Activity& activity = replayed.context.activities[p];
  const StopPoint& stop = replayed.graph.stops[rank_index];
  const auto they = [&](const char* singular, const char* plural) {
    return RanksThat(verdict.culprits, singular, plural);
  };
  if (stop.state == StopPoint::kStreamStuck) {
    verdict.kind = Kind::kStalled;
    verdict.code = Code::kStreamStuck;
    const std::string position = replayed.Position(stop.step.pairing, stop.step.index);
    verdict.summary =
        absl::StrCat("The GPU of ", FormatRanks(verdict.culprits), " has not got through ",
                     position, ", which no other rank holds up.");
    verdict.reasons = {
        "The host issued the call, so look at the kernels before it and at the GPU itself."};
    return;
  }
  const Pairing& pairing = replayed.PairingOf(*root.blocked);
  const std::string position = replayed.Position(root.blocked->pairing, root.blocked->index);
  const std::string tail =
      verdict.culprits.size() > 1 && root.blocked->absent.size() < verdict.culprits.size()
          ? "calls that others wait for, first " + position
          : position;
  const bool is_creation = pairing.kind == SequenceKey::kCreation ||
                           pairing.kind == SequenceKey::kSplits ||
                           pairing.kind == SequenceKey::kShrink;
  const Member* waiting =
      pairing.participants[root.blocked->waiters.front().step.participant].member;
  if (is_creation) verdict.kind = Kind::kInit;
  if (const Call* held = UnlaunchedCall(replayed, rank_index, *root.blocked)) {
    const bool captured = held->outcome == Outcome::kCaptured;
    verdict.code = captured ? Code::kCallCaptured : Code::kGroupNotEnded;
    verdict.summary =
        absl::StrCat(they("has", "have"), " not issued ", tail, ": the ", Name(held->op),
                     AtSite(ViewOf(job, p, *held)),
                     captured ? " was captured into a CUDA graph, which has not been launched."
                              : " is in a group that never got its ncclGroupEnd.");
  } else if (pairing.kind == SequenceKey::kStore) {
    const Wait wait = replayed.WaitOf(*root.blocked);
    if (WaitsToStartGroup(job, *waiting)) verdict.kind = Kind::kInit;
    verdict.code = Code::kStoreWait;
    verdict.summary =
        absl::StrCat(they("keeps", "keep"), " ", FormatRanks(wait.waiting), " waiting ",
                     DescribeStoreWait(job, *waiting), AtSite(wait.call), ".");
    if (pairing.is_guessed) verdict.reasons = {"Every other rank is waiting for something."};
  } else if (pairing.kind == SequenceKey::kTeardown) {
    verdict.code = Code::kTeardownIncomplete;
    verdict.summary = absl::StrCat(they("has", "have"), " not called ", position,
                                   ", in which the others on the host wait.");
  } else if (activity.in_teardown != nullptr && activity.aborted == 0) {
    verdict.code = Code::kRankInTeardown;
    verdict.summary = absl::StrCat(they("is", "are"), " in ", Name(activity.in_teardown->op),
                                   AtSite(ViewOf(job, p, *activity.in_teardown)),
                                   " without having issued ", tail, ".");
  } else if (EndedCleanly(job.processes[p])) {
    verdict.code = Code::kRankExitedEarly;
    verdict.summary =
        absl::StrCat(they("exited", "exited"), " with status 0 without having issued ", tail, ".");
  } else if (HasDestroyed(job, pairing, rank_index)) {
    verdict.code = Code::kRankInTeardown;
    verdict.summary =
        absl::StrCat(they("called", "called"), " CommDestroy without having issued ", tail, ".");
  } else {
    verdict.code = is_creation                           ? Code::kInitIncomplete
                   : pairing.kind == SequenceKey::kSends ? Code::kP2pNoPartner
                                                         : Code::kRankMissing;
    verdict.summary =
        absl::StrCat(they("has", "have"), is_creation ? " not joined " : " not issued ", tail, ".");
  }
  const int waiter = replayed.ProcessAt(root.blocked->waiters.front().rank_index);
  const bool aborted_first =
      activity.aborted != 0 &&
      (replayed.context.activities[waiter].aborted == 0 ||
       (LossOfPeer(job.processes[waiter]) != nullptr && LossOfPeer(job.processes[p]) == nullptr));
  if (aborted_first && verdict.code == Code::kRankMissing) {
    verdict.code = Code::kRankInTeardown;
    verdict.summary =
        absl::StrCat(they("called", "called"), " CommAbort without having issued ", tail, ".");
  }
  if (replayed.context.IsFrozen(p)) {
    verdict.reasons.push_back(
        absl::StrCat("The process of rank ", job.ranks[rank_index].rank,
                     " is not running at all: it is stopped, traced or frozen."));
  }
  if (pairing.is_guessed && pairing.kind == SequenceKey::kCollectives)
    verdict.reasons.push_back("The others reported a timeout there, and " +
                              FormatRanks(verdict.culprits) + " reported none.");
  if (root.waited > 0) {
    const bool goes_on = !replayed.context.IsOver(p) && !replayed.context.IsOver(waiter);
    verdict.reasons.push_back(absl::StrCat("The others ", goes_on ? "have waited " : "waited ",
                                           FormatDuration(root.waited),
                                           goes_on ? " so far." : "."));
  }
}

}  // namespace ncclspy
