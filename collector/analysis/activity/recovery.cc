#include "collector/analysis/activity/recovery.h"

#include <algorithm>
#include <map>
#include <set>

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

// Whether a survivor went back to a communicator that has one of the dead.
bool ReturnedTo(const Job& job, const Communicator& fresh, const std::set<int>& with_the_dead) {
  return std::ranges::any_of(fresh.members, [&](const Member& member) {
    return std::ranges::any_of(job.ProcessOf(member).calls, [&](const Call& call) {
      return call.entered > job.MembershipOf(member).created && MovesData(call.op) &&
             call.membership != kNoMembership &&
             with_the_dead.contains(job.seats[member.process][call.membership].communicator);
    });
  });
}

void NoteReplacement(const Job& job, const Communicator& old, const Communicator& fresh,
                     Recovery& recovery) {
  const std::vector<const Member*> dead = LeftOut(job, old, fresh);
  std::set<int> with_the_dead;
  for (const Member* member : dead) {
    if (!Failed(job.ProcessOf(*member))) return;
    for (const Job::Seat& seat : job.seats[member->process])
      with_the_dead.insert(seat.communicator);
  }
  // A subgroup that was made before the death, and is merely still in use, replaces nothing.
  const auto outlived_it = [&](const Member* member) {
    const Member& survivor = fresh.members.front();
    const Process& process = job.ProcessOf(*member);
    return ShareClock(process, job.ProcessOf(survivor)) &&
           process.last_alive > job.MembershipOf(survivor).created &&
           job.MembershipOf(survivor).created_by != Op::kShrink;
  };
  if (dead.empty() || std::ranges::any_of(dead, outlived_it) ||
      ReturnedTo(job, fresh, with_the_dead))
    return;
  for (const Member* member : dead) recovery.is_left_behind[member->process] = true;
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
