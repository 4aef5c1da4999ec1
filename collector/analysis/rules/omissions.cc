#include <algorithm>

#include "absl/strings/str_cat.h"
#include "collector/analysis/rules/rules.h"
#include "collector/model/wording.h"

namespace ncclspy {
namespace {

// Whether the rank closed the communicator and went on to other calls.
bool ClosedAndWentOn(const Facts& facts, const Participant& participant) {
  if (participant.member == nullptr) return false;
  const Membership& membership = facts.job.MembershipOf(*participant.member);
  return membership.state == CommState::kAborted &&
         membership.ended < facts.context.activities[participant.member->process].last_call;
}

std::optional<Verdict> OmissionAt(const Facts& facts, const BlockedCall& blocked) {
  const ReplayedJob& replayed = facts.replayed;
  const Pairing& pairing = replayed.PairingOf(blocked);
  const std::vector<int> ranks = RanksOf(facts.job, blocked.absent);
  const auto all_absent = [&](auto test) {
    return std::ranges::all_of(pairing.participants, [&](const Participant& p) {
      return !std::ranges::binary_search(ranks, facts.job.ranks[p.rank_index].rank) ||
             (p.issued.Lacks(blocked.index) && test(p));
    });
  };
  const auto is_in_a_cycle = [&](const Participant& participant) {
    return std::ranges::any_of(facts.cycles.known, [&](const WaitComponent* cycle) {
      return std::ranges::any_of(*cycle, [&](const BlockedCall& call) {
        return call.pairing == blocked.pairing &&
               std::ranges::count(call.absent, participant.rank_index) > 0;
      });
    });
  };
  const std::string position = replayed.Position(blocked.pairing, blocked.index);
  if (pairing.kind == SequenceKey::kSplits && all_absent(is_in_a_cycle)) {
    return Verdict{
        .kind = Kind::kDeadlock,
        .code = Code::kSplitSkipped,
        .summary = RanksThat(ranks, "went on without calling CommSplit, and the others wait in ") +
                   position + "."};
  }
  const bool have_stopped =
      std::ranges::all_of(blocked.waiters, [&](const BlockedCall::Waiter& waiter) {
        return facts.context.HasStopped(replayed.ProcessAt(waiter.rank_index));
      });
  if (have_stopped && all_absent([&](const Participant& p) { return ClosedAndWentOn(facts, p); })) {
    return Verdict{
        .kind = Kind::kMissing,
        .code = Code::kRankInTeardown,
        .summary =
            RanksThat(ranks, "called CommAbort alone and went on, while the others wait in ") +
            position + ".",
        .next_step =
            "An abort tells no other rank. Tell them through a store, so that all abort and start "
            "again together."};
  }
  return std::nullopt;
}

// Where a group has been open for so long that the rank's counts are lost, nobody is seen to wait.
void ProposeEndlessGroup(const Facts& facts, Proposals& proposals) {
  for (const Rank& rank : facts.job.ranks) {
    if (rank.process < 0 || facts.job.processes[rank.process].calls.empty()) continue;
    const Process& process = facts.job.processes[rank.process];
    const Call& call = process.calls.back();
    const std::optional<SequenceKey> key = SequenceKeyOf(call);
    if (call.outcome != Outcome::kInOpenGroup || !key || !facts.context.HasStopped(rank.process) ||
        IssuedBy(process.memberships[call.membership], *key).is_exact)
      continue;
    const Communicator& communicator =
        facts.job.communicators[facts.job.seats[rank.process][call.membership].communicator];
    if (!std::ranges::all_of(
            communicator.members,
            [&](const Member& m) { return facts.context.HasStopped(m.process); }) ||
        std::ranges::any_of(process.calls.BackwardsOn(call.membership), [&](const Call& other) {
          return SequenceKeyOf(other) == key && WasIssued(other);
        }))
      continue;
    proposals.Add(Rule::kOmission,
                  {.kind = Kind::kMissing,
                   .culprits = {rank.rank},
                   .confidence = Confidence::kLikely,
                   .code = Code::kGroupNotEnded,
                   .summary = absl::StrCat("Rank ", rank.rank, " keeps calling ", Name(call.op),
                                           AtSite(ViewOf(facts.job, rank.process, call)),
                                           " in a group that never got its ncclGroupEnd.")});
    return;
  }
}

}  // namespace

// Hangs that look like a wrong order or a slow rank, and come from a call that was left out.
void ProposeOmissions(const Facts& facts, Proposals& proposals) {
  for (const BlockedCall& blocked : facts.replayed.graph.blocked_calls) {
    // If most ranks lack the call, it is the few who made it that left the path.
    if (blocked.absent.empty() || blocked.absent.size() > blocked.waiters.size()) continue;
    std::optional<Verdict> verdict = OmissionAt(facts, blocked);
    if (!verdict) continue;
    verdict->culprits = RanksOf(facts.job, blocked.absent);
    verdict->confidence = Confidence::kLikely;
    verdict->first_divergence = facts.replayed.DivergenceAt(blocked, verdict->culprits);
    verdict->waits = {facts.replayed.WaitOf(blocked)};
    verdict->waited =
        facts.replayed.TimeIn(blocked.waiters.front().rank_index, blocked.waiters.front().step);
    proposals.Add(Rule::kOmission, *std::move(verdict));
    return;
  }
  ProposeEndlessGroup(facts, proposals);
}

}  // namespace ncclspy
