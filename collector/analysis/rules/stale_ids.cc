#include <algorithm>

#include "absl/strings/str_cat.h"
#include "collector/analysis/rules/rules.h"
#include "collector/model/wording.h"

namespace ncclspy {
namespace {

// Whether the communicator is the last that each member began to create, and none got it.
bool IsAwaitedByAll(const Job& job, const Communicator& communicator) {
  return std::ranges::all_of(communicator.members, [&](const Member& member) {
    const Membership& membership = job.MembershipOf(member);
    return membership.never_joined() && &membership == &job.ProcessOf(member).memberships.back();
  });
}

bool AreHalvesOfOne(const Job& job, const Communicator& a, const Communicator& b) {
  return a.size == b.size && std::ranges::none_of(b.members, [&](const Member& member) {
           return job.MemberAt(a, job.MembershipOf(member).rank) != nullptr;
         });
}

Side SideWaitingFor(const Job& job, const Communicator& communicator, const char* note) {
  return {.ranks = RanksOf(communicator),
          .call = CallAt(job, communicator.members.front(), {SequenceKey::kCreation}, 0),
          .note = note};
}

}  // namespace

// After a restart, some ranks wait to create a communicator with the last attempt's unique id,
// while the others wait with the new one. The race is nobody's fault.
void ProposeStaleIds(const Facts& facts, Proposals& proposals) {
  const Job& job = facts.job;
  const Context& context = facts.context;
  const auto is_stale = [&](const Member& member) { return job.MembershipOf(member).id_is_stale; };
  const auto is_stuck = [&](const Member& member) {
    return job.MembershipOf(member).state != CommState::kCreating ||
           context.HasStopped(member.process);
  };
  for (const Communicator& stale : job.communicators) {
    if (std::ranges::none_of(stale.members, is_stale) || !IsAwaitedByAll(job, stale) ||
        !std::ranges::all_of(stale.members, is_stuck)) {
      continue;
    }
    for (int c = 0; c < std::ssize(job.communicators); ++c) {
      const Communicator& fresh = job.communicators[c];
      if (std::ranges::any_of(fresh.members, is_stale) || !IsAwaitedByAll(job, fresh) ||
          !AreHalvesOfOne(job, stale, fresh)) {
        continue;
      }
      const Side with_old = SideWaitingFor(job, stale, "with an earlier attempt's id");
      const Side with_new = SideWaitingFor(job, fresh, "with a new id");
      Verdict verdict{
          .kind = Kind::kInit,
          .confidence = Confidence::kLikely,
          .code = Code::kStaleUniqueId,
          .summary = absl::StrCat("Ranks hold different unique ids for a communicator of ",
                                  Counted(fresh.size, "rank"), ": ", FormatRanks(with_old.ranks),
                                  " an earlier attempt's, and ", FormatRanks(with_new.ranks),
                                  " a new one.")};
      verdict.first_divergence = {
          .communicator = c, .sides = {with_old, with_new}, .kind = SequenceKey::kCreation};
      verdict.waited = context.activities[stale.members.front().process].quiet();
      proposals.Add(Rule::kStaleId, std::move(verdict));
      return;
    }
  }
}

}  // namespace ncclspy
