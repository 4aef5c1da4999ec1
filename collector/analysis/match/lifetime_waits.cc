#include "collector/analysis/match/lifetime_waits.h"

#include <algorithm>
#include <map>
#include <set>

namespace ncclspy {
namespace {

// Adds the pairing, and for each rank that is blocked in its call a last step.
void AddWait(const Job& job, Pairing pairing, Pairings& pairings) {
  if (std::ranges::none_of(pairing.participants,
                           [](const Participant& p) { return p.issued.Lacks(1); }))
    return;
  for (int i = 0; i < std::ssize(pairing.participants); ++i) {
    Participant& participant = pairing.participants[i];
    participant.started = participant.issued.at_least;
    const Call* call = participant.issued.Includes(1)
                           ? FindRecord(job, *participant.member, participant.key, 0)
                           : nullptr;
    // On a non-blocking communicator, a shrink returns before it has finished.
    if (call == nullptr ||
        (call->outcome != Outcome::kInCall && pairing.kind != SequenceKey::kShrink))
      continue;
    pairings.steps[participant.rank_index].push_back(
        {call, 1, static_cast<int>(pairings.pairings.size()), i, true});
  }
  pairings.pairings.push_back(std::move(pairing));
}

Participant ParticipantIn(const Job& job, const Member& member, SequenceKey::Kind kind,
                          bool has_called) {
  return {RankIndexOf(job, member.rank), {kind}, &member, {has_called ? 1U : 0U}};
}

bool IsShrinking(const Process& process, const std::string& parent_id) {
  return std::ranges::any_of(process.memberships, [&](const Membership& m) {
    return m.created_by == Op::kShrink && m.parent_id == parent_id &&
           m.state == CommState::kCreating;
  });
}

// The ranks that lack a call which a partner has issued.
std::set<int> RanksBehind(const Pairings& pairings) {
  std::set<int> behind;
  for (const Pairing& pairing : pairings.pairings) {
    uint64_t most = 0;
    for (const Participant& participant : pairing.participants)
      most = std::max(most, participant.issued.at_least);
    for (const Participant& participant : pairing.participants) {
      if (participant.issued.Lacks(most)) behind.insert(participant.rank_index);
    }
  }
  return behind;
}

}  // namespace

void AddShrinks(const Context& context, Pairings& pairings) {
  const Job& job = context.job;
  std::set<std::string> parents;
  for (const Communicator& child : job.communicators) {
    const Member& caller = child.members.front();
    const Membership& made = job.MembershipOf(caller);
    const auto& memberships = job.ProcessOf(caller).memberships;
    const auto parent = std::ranges::find(memberships, made.parent_id, &Membership::id);
    if (made.state != CommState::kCreating || made.excluded.empty() ||
        parent == memberships.end() || !parents.insert(made.parent_id).second)
      continue;
    Pairing pairing{
        .communicator = job.seats[caller.process][parent - memberships.begin()].communicator,
        .kind = SequenceKey::kShrink};
    for (const Member& member : job.communicators[pairing.communicator].members) {
      const Process& process = job.ProcessOf(member);
      // A member that already has the new communicator has made the call, and returned sooner.
      const bool has_called = IsShrinking(process, made.parent_id) ||
                              std::ranges::count(process.memberships, made.id, &Membership::id) > 0;
      if (!std::ranges::binary_search(made.excluded, job.MembershipOf(member).rank) &&
          (has_called || !process.memberships_incomplete))
        pairing.participants.push_back(
            ParticipantIn(job, member, SequenceKey::kShrink, has_called));
    }
    AddWait(job, std::move(pairing), pairings);
  }
}

void AddTeardowns(const Context& context, Pairings& pairings) {
  const Job& job = context.job;
  std::set<std::pair<int, std::string_view>> blocked;  // Communicators, each with a host.
  std::set<int> behind;
  for (int rank_index = 0; rank_index < std::ssize(job.ranks); ++rank_index) {
    const int p = job.ranks[rank_index].process;
    const Call* call = p >= 0 ? context.activities[p].in_teardown : nullptr;
    if (call == nullptr || call->membership == kNoMembership ||
        job.processes[p].BackendOf(call->membership) != Backend::kNccl ||
        (call->op != Op::kDestroy && call->op != Op::kFinalize))
      continue;
    if (blocked.empty()) behind = RanksBehind(pairings);
    // A rank that tears down while it still owes a call is the one who left, and no victim.
    if (behind.contains(rank_index)) return;
    blocked.emplace(job.seats[p][call->membership].communicator, HostForNccl(job.processes[p]));
  }
  for (const auto& [communicator, host] : blocked) {
    Pairing pairing{.communicator = communicator, .kind = SequenceKey::kTeardown};
    for (const Member& member : job.communicators[communicator].members) {
      const Process& process = job.ProcessOf(member);
      if (HostForNccl(process) == host && process.liveness != Liveness::kExited &&
          !context.recovery.is_left_behind[member.process])
        pairing.participants.push_back(
            ParticipantIn(job, member, SequenceKey::kTeardown,
                          job.MembershipOf(member).state != CommState::kReady));
    }
    AddWait(job, std::move(pairing), pairings);
  }
}

}  // namespace ncclspy
