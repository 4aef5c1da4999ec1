#include "collector/analysis/match/joiners.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <set>
#include <span>

#include "collector/model/queries.h"
#include "collector/model/wording.h"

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
  // Among the communicators of its own backend, since a rank need not be in the others.
  const auto seats_of = [&](int process) {
    std::vector<Job::Seat> seats = job.seats[process];
    std::erase_if(seats, [&](const Job::Seat& seat) {
      return job.communicators[seat.communicator].backend != communicator.backend;
    });
    return seats;
  };
  const size_t ordinal =
      std::ranges::count(std::span(job.ProcessOf(first).memberships).first(first.membership),
                         communicator.backend, &Membership::backend);
  const std::vector<int> joined = RanksOf(communicator);
  std::vector<int> lacking;
  std::set<int> siblings;  // The communicators that other ranks made at this point.
  for (const Rank& rank : job.ranks) {
    if (rank.process < 0) return {};
    if (std::ranges::binary_search(joined, rank.rank)) continue;
    const std::vector<Job::Seat> seats = seats_of(rank.process);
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

// Of each host, the first rank of its block and the last, if the launcher stated them for all.
std::map<int, int> StatedBlocks(const Job& job) {
  std::map<int, int> blocks;
  for (const Process& process : job.processes) {
    const Launch& launch = process.launch;
    if (launch.local_size == 0 || launch.local_rank < 0 || launch.torch.rank < 0) return {};
    const int first = launch.torch.rank - launch.local_rank;
    blocks[first] = first + launch.local_size - 1;
  }
  return blocks;
}

// The same by local ranks alone, where a block ends with the last rank that was seen.
std::map<int, int> BlocksByLocalRank(const Job& job) {
  std::map<std::string_view, int> first_of_host;
  std::map<int, int> blocks;
  bool has_neighbours = false;
  for (const Rank& rank : job.ranks) {
    if (rank.process < 0) continue;
    const Process& process = job.processes[rank.process];
    const int first = rank.rank - process.launch.local_rank;
    const auto [known, is_new] = first_of_host.try_emplace(process.host, first);
    if (process.launch.local_rank < 0 || known->second != first) return {};
    has_neighbours |= !is_new;
    blocks[first] = rank.rank;
  }
  // Without two ranks on one host, ranks may as well have been dealt out in turn.
  return has_neighbours ? blocks : std::map<int, int>{};
}

// The same, given that launchers give each host an equal block. It takes the smallest that fit.
std::map<int, int> EqualBlocks(const Job& job) {
  const int world = static_cast<int>(job.ranks.size());
  std::map<std::string_view, std::vector<int>> ranks_on_host;
  int block = 1;
  for (const Rank& rank : job.ranks) {
    if (rank.process < 0) continue;
    const Process& process = job.processes[rank.process];
    std::vector<int>& ranks = ranks_on_host[process.host];
    ranks.push_back(rank.rank);
    block = std::max({block, std::min(process.launch.local_rank, world - 1) + 1,
                      static_cast<int>(ranks.size())});
    const std::string& master = process.launch.master;
    if (master.starts_with("127.") || master.starts_with("localhost:")) block = world;
  }
  // A host may lack its last rank. Lacking more, it is as likely one of unequal hosts.
  if (world % block != 0) ++block;
  if (world % block != 0) return {};
  if (std::ssize(ranks_on_host) * block >= world) return {{0, job.ranks.back().rank}};
  std::map<int, int> blocks;
  for (const auto& [host, ranks] : ranks_on_host) {
    const int first = ranks.front() / block * block;
    if (ranks.back() < first + block) blocks[first] = first + block - 1;
  }
  return blocks;
}

}  // namespace

std::vector<int> UnseenOnSeenHosts(const Job& job) {
  std::vector<int> unseen;
  if (job.processes.empty()) return unseen;
  std::vector<std::map<int, int>> accounts = {StatedBlocks(job)};
  if (accounts.front().empty()) accounts = {BlocksByLocalRank(job), EqualBlocks(job)};
  for (const std::map<int, int>& blocks : accounts) {
    for (const Rank& rank : job.ranks) {
      const auto next = blocks.upper_bound(rank.rank);
      if (rank.process < 0 && next != blocks.begin() && rank.rank <= std::prev(next)->second)
        unseen.push_back(rank.rank);
    }
  }
  return Ascending(std::move(unseen));
}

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
