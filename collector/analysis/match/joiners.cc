#include "collector/analysis/match/joiners.h"

#include <algorithm>
#include <numeric>
#include <set>

#include "collector/model/queries.h"

namespace ncclspy {

namespace {

// The differences between the global ranks of a group's members, in the group's order.
std::vector<int> ShapeOf(std::vector<int> ranks) {
  std::adjacent_difference(ranks.begin(), ranks.end(), ranks.begin());
  ranks.erase(ranks.begin());
  return ranks;
}

// A subgroup's members are not listed anywhere, so a rank counts as one only by elimination. If
// ranks 0 and 1 have made their pair, and rank 2 waits for its second, that is rank 3: no other is
// left, and {2, 3} has the shape of {0, 1}.
std::vector<int> GuessMembers(const Job& job, const Communicator& communicator) {
  const Member& first = communicator.members.front();
  if (job.MembershipOf(first).created_by != Op::kInit) return {};
  const size_t ordinal = first.membership;
  const std::vector<int> joined = RanksOf(communicator);
  std::vector<int> lacking;
  std::set<int> siblings;  // The communicators that other ranks made at this point.
  for (const Rank& rank : job.ranks) {
    if (rank.process < 0) return {};
    if (std::ranges::binary_search(joined, rank.rank)) continue;
    const std::vector<Job::Seat>& seats = job.seats[rank.process];
    if (seats.size() <= ordinal)
      lacking.push_back(rank.rank);
    else
      siblings.insert(seats[ordinal].communicator);
  }
  if (std::ssize(lacking) != UnseenMembers(communicator)) return {};
  std::vector<int> members;
  std::ranges::merge(joined, lacking, std::back_inserter(members));
  const auto is_in_place = [&](const Member& member) {
    const int place = job.MembershipOf(member).rank;
    return place >= 0 && place < std::ssize(members) && members[place] == member.rank;
  };
  // A rank that is in another unfinished creation may belong to this one as well.
  const auto is_alike = [&](int sibling) {
    const Communicator& other = job.communicators[sibling];
    return UnseenMembers(other) == 0 && ShapeOf(RanksOf(other)) == ShapeOf(members);
  };
  return std::ranges::all_of(communicator.members, is_in_place) &&
                 std::ranges::all_of(siblings, is_alike)
             ? lacking
             : std::vector<int>{};
}

}  // namespace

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

  return GuessMembers(job, communicator);
}

}  // namespace ncclspy
