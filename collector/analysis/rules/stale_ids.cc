#include "collector/analysis/rules/stale_ids.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "collector/model/queries.h"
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
  Side side{.call = CallAt(job, communicator.members.front(), {SequenceKey::kCreation}, 0),
            .note = note};
  for (const Member& member : communicator.members) side.ranks.push_back(member.rank);
  side.ranks = Ascending(std::move(side.ranks));
  return side;
}

}  // namespace

std::optional<Candidate> FindStaleId(const Context& context) {
  const Job& job = context.job;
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
      Candidate cause{
          .kind = Kind::kInit,
          .confidence = Confidence::kLikely,
          .code = "STALE_UNIQUE_ID",
          .summary = absl::StrCat("Ranks hold different unique ids for a communicator of ",
                                  Counted(fresh.size, "rank"), ": ", FormatRanks(with_old.ranks),
                                  " an earlier attempt's, and ", FormatRanks(with_new.ranks),
                                  " a new one.")};
      cause.first_divergence = {.communicator = c, .sides = {with_old, with_new}};
      cause.waited = context.activities[stale.members.front().process].quiet();
      return cause;
    }
  }
  return std::nullopt;
}

}  // namespace ncclspy
