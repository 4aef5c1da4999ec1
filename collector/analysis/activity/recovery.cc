#include "collector/analysis/activity/recovery.h"

#include <algorithm>
#include <map>
#include <set>

#include "collector/analysis/thresholds.h"
#include "collector/model/queries.h"

namespace ncclspy {
namespace {

bool WasUsed(const Membership& membership) {
  return membership.collectives.issued > 0 || !membership.peers.empty();
}

// The members of `old` that `fresh` goes on without. A shrink says so before it has finished.
std::vector<const Member*> LeftOut(const Job& job, const Communicator& old,
                                   const Communicator& fresh) {
  const Membership& example = job.MembershipOf(fresh.members.front());
  const bool is_listed = example.parent_id == old.id && !example.excluded.empty();
  if (!is_listed && !WasUsed(example)) return {};
  const std::vector<int> kept = RanksOf(fresh);
  std::vector<const Member*> left_out;
  for (const Member& member : old.members) {
    if (is_listed ? std::ranges::binary_search(example.excluded, job.MembershipOf(member).rank)
                  : !std::ranges::binary_search(kept, member.rank))
      left_out.push_back(&member);
  }
  return left_out;
}

// Whether a member that the new communicator leaves out has gone its own way: it has finished, or
// has closed the old communicator and used a later one.
bool WentElsewhere(const Job& job, const Member& member) {
  const Membership& old = job.MembershipOf(member);
  const Process& process = job.ProcessOf(member);
  return EndedCleanly(process) ||
         (old.ended != 0 && std::ranges::any_of(process.memberships, [&](const Membership& other) {
            return other.created > old.ended && WasUsed(other);
          }));
}

// Whether a member of the new communicator still counts on the dead: it has since called one of
// their communicators, or is making one as large as the old.
bool WentBack(const Job& job, const Member& member, int old_size,
              const std::set<int>& with_the_dead) {
  const Process& process = job.ProcessOf(member);
  const Nanos since = job.MembershipOf(member).created;
  return std::ranges::any_of(process.calls.Backwards(),
                             [&](const Call& call) {
                               return call.entered > since &&
                                      (MovesData(call.op) || call.op == Op::kSplit) &&
                                      call.membership != kNoMembership &&
                                      with_the_dead.contains(
                                          job.seats[member.process][call.membership].communicator);
                             }) ||
         std::ranges::any_of(process.memberships, [&](const Membership& m) {
           return m.created > since && m.state == CommState::kCreating && m.size >= old_size;
         });
}

// Whether `ours` is still open, and has a call that the dead member never answered.
bool Awaits(const Membership& ours, const Membership& dead) {
  const auto exceeds = [&](SequenceKey own, SequenceKey theirs) {
    return IssuedBy(dead, theirs).Lacks(IssuedBy(ours, own).at_least);
  };
  using enum SequenceKey::Kind;
  return ours.state == CommState::kReady &&
         (exceeds({kCollectives}, {kCollectives}) || exceeds({kSplits}, {kSplits}) ||
          exceeds({kSends, dead.rank}, {kReceives, ours.rank}) ||
          exceeds({kReceives, dead.rank}, {kSends, ours.rank}));
}

// Whether a rank outside the new communicator keeps the job from going on: it still waits for one
// of the dead, or has itself died while a shrink needs it.
bool HoldsBack(const Job& job, const Member& member, const Member& survivor,
               const Communicator& communicator, const std::set<int>& dead) {
  const Process& process = job.ProcessOf(member);
  const std::string& id = job.MembershipOf(member).id;
  if (EndedCleanly(process) || std::ranges::any_of(process.memberships, [&](const Membership& m) {
        return m.created_by == Op::kShrink && m.parent_id == id;
      }))
    return false;
  const Membership& made = job.MembershipOf(survivor);
  if (made.state == CommState::kCreating && made.parent_id == id && Failed(process) &&
      ShareClock(process, job.ProcessOf(survivor)) &&
      job.ProcessOf(survivor).last_alive - process.last_alive >= kShortestHang)
    return true;
  return std::ranges::any_of(communicator.members, [&](const Member& other) {
    return dead.contains(other.process) &&
           Awaits(job.MembershipOf(member), job.MembershipOf(other));
  });
}

void NoteReplacement(const Job& job, const Communicator& old, const Communicator& fresh,
                     Recovery& recovery) {
  const Member& survivor = fresh.members.front();
  const Membership& made = job.MembershipOf(survivor);
  std::set<int> dead;  // Processes.
  std::set<int> with_the_dead;
  for (const Member* member : LeftOut(job, old, fresh)) {
    const Process& process = job.ProcessOf(*member);
    if (WentElsewhere(job, *member)) continue;
    // A subgroup that was made before the death, and is merely still in use, replaces nothing. A
    // finished shrink does, also if the rank that it evicted died only afterwards.
    const bool died_later =
        ShareClock(process, job.ProcessOf(survivor)) && process.last_alive > made.created;
    if (!Failed(process) ||
        (died_later && (made.created_by != Op::kShrink || made.state == CommState::kCreating)))
      return;
    dead.insert(member->process);
    for (const Job::Seat& seat : job.seats[member->process])
      with_the_dead.insert(seat.communicator);
  }
  if (dead.empty()) return;
  std::set<int> in_fresh;
  for (const Member& member : fresh.members) {
    if (WentBack(job, member, old.size, with_the_dead)) return;
    in_fresh.insert(member.process);
  }
  for (const int index : with_the_dead) {
    const Communicator& communicator = job.communicators[index];
    for (const Member& member : communicator.members) {
      if (!dead.contains(member.process) && !in_fresh.contains(member.process) &&
          !recovery.is_left_behind[member.process] &&
          HoldsBack(job, member, survivor, communicator, dead))
        return;
    }
  }
  for (const int process : dead) recovery.is_left_behind[process] = true;
  for (const int communicator : with_the_dead) recovery.is_abandoned[communicator] = true;
  for (const Member& member : fresh.members)
    recovery.recovered_at[member.process] = job.MembershipOf(member).created;
}

}  // namespace

Recovery FindRecovery(const Job& job) {
  Recovery recovery{std::vector<bool>(job.processes.size()),
                    std::vector<bool>(job.communicators.size()),
                    std::vector<Nanos>(job.processes.size())};
  std::map<std::string_view, Nanos> first_death;  // By clock.
  for (const Process& process : job.processes) {
    if (!Failed(process) || !process.has(Facet::kHeartbeat)) continue;
    Nanos& first = first_death.try_emplace(process.clock, process.last_alive).first->second;
    first = std::min(first, process.last_alive);
  }
  if (first_death.empty()) return recovery;
  for (const Communicator& fresh : job.communicators) {
    const Member& survivor = fresh.members.front();
    const Process& process = job.ProcessOf(survivor);
    const Membership& made = job.MembershipOf(survivor);
    if (made.state == CommState::kFailed || !made.has(Facet::kEveryCall)) continue;
    const auto death = first_death.find(process.clock);
    const bool follows_a_death = death != first_death.end() && death->second < made.created;
    for (int m = 0; m < survivor.membership; ++m) {
      const Membership& earlier = process.memberships[m];
      const bool was_given_up = (made.created_by == Op::kShrink && made.parent_id == earlier.id) ||
                                (earlier.ended != 0 && earlier.ended < made.created);
      if (was_given_up || follows_a_death)
        NoteReplacement(job, job.communicators[job.seats[survivor.process][m].communicator], fresh,
                        recovery);
    }
  }
  return recovery;
}

}  // namespace ncclspy
