#include "collector/analysis/match/joiners.h"

#include <algorithm>

#include "collector/model/queries.h"

namespace ncclspy {

bool IsUnfinished(const Job& job, const Communicator& communicator) {
  return std::ranges::all_of(communicator.members, [&](const Member& member) {
    const Membership& m = job.MembershipOf(member);
    if (m.state == CommState::kCreating) return true;
    if (m.state != CommState::kFailed && m.state != CommState::kAborted) return false;
    const Call* init = FindRecord(job, member, {SequenceKey::kCreation}, 0);
    return m.collectives.issued == 0 && m.peers.empty() && m.splits == 0 &&
           (m.state == CommState::kFailed ||
            (init != nullptr && init->outcome != Outcome::kReturned));
  });
}

std::vector<int> NotJoined(const Job& job, const Communicator& communicator) {
  if (UnseenMembers(communicator) == 0 || !IsUnfinished(job, communicator)) return {};
  std::vector<int> ranks;
  for (int r = 0; r < std::min<int64_t>(communicator.size, std::ssize(job.ranks)); ++r) {
    if (job.MemberAt(communicator, r) != nullptr) continue;
    if (const int rank = GlobalRank(job, communicator, r); rank >= 0) ranks.push_back(rank);
  }
  if (!ranks.empty()) return ranks;

  // A subgroup's members are not listed anywhere. But ranks create their communicators in step, so
  // those that have not got this far are the ones, if they are just as many as it lacks.
  const size_t ordinal = communicator.members.front().membership;
  for (const Rank& rank : job.ranks) {
    if (rank.process < 0) return {};
    if (job.processes[rank.process].memberships.size() <= ordinal &&
        std::ranges::count(communicator.members, rank.rank, &Member::rank) == 0) {
      ranks.push_back(rank.rank);
    }
  }
  if (std::ssize(ranks) > UnseenMembers(communicator)) {
    std::erase_if(ranks, [&](int rank) {
      const auto& calls = job.ProcessOfRank(rank)->calls;
      return !calls.empty() && calls.back().outcome == Outcome::kInCall;
    });
  }
  return std::ssize(ranks) == UnseenMembers(communicator) ? ranks : std::vector<int>{};
}

}  // namespace ncclspy
