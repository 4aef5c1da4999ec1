#include "collector/analysis/join/ranks.h"

#include <algorithm>
#include <map>
#include <optional>
#include <set>

#include "collector/analysis/join/grouping.h"

namespace ncclspy {
namespace {

// Above any real job; keeps a wild WORLD_SIZE from filling memory with unseen ranks.
constexpr int kMostRanks = 1 << 20;

struct Numbering {
  int world_size = 0;
  std::vector<std::map<int, int>> rank_by_device;  // Per process; -1 stands for any device.
};

bool HasSeveralRanksInOneProcess(const Job& job) {
  return std::ranges::any_of(job.communicators, [](const Communicator& communicator) {
    std::set<int> processes;
    return std::ranges::any_of(communicator.members, [&](const Member& member) {
      return !processes.insert(member.process).second;
    });
  });
}

std::optional<Numbering> FromLauncher(const Job& job, RankClaim Launch::* variable) {
  Numbering numbering;
  std::set<int> taken;
  for (const Process& process : job.processes) {
    const RankClaim& claim = process.launch.*variable;
    if (claim.rank < 0 || !taken.insert(claim.rank).second) return std::nullopt;
    numbering.world_size = std::max(numbering.world_size, claim.world_size);
    numbering.rank_by_device.push_back({{-1, claim.rank}});
  }
  return numbering;
}

std::optional<Numbering> FromCommunicator(const Job& job, const Communicator& communicator) {
  if (communicator.members.size() < job.processes.size()) return std::nullopt;
  Numbering numbering{communicator.size, std::vector<std::map<int, int>>(job.processes.size())};
  std::set<int> taken;
  for (const Member& member : communicator.members) {
    const Membership& membership = job.MembershipOf(member);
    if (membership.rank < 0 || !taken.insert(membership.rank).second) return std::nullopt;
    // Where devices are not known, the members still need keys of their own.
    std::map<int, int>& ranks = numbering.rank_by_device[member.process];
    const int device = membership.gpu.device;
    ranks[ranks.contains(device) ? -2 - membership.rank : device] = membership.rank;
  }
  if (std::ranges::any_of(numbering.rank_by_device, &std::map<int, int>::empty))
    return std::nullopt;
  return numbering;
}

// Processes keep their launcher's rank where it is free; the others follow.
Numbering InOrder(const Job& job) {
  Numbering numbering{0, std::vector<std::map<int, int>>(job.processes.size())};
  std::set<int> taken;
  for (size_t p = 0; p < job.processes.size(); ++p) {
    const int rank = FirstClaim(job.processes[p].launch).rank;
    if (rank >= 0 && rank < kMostRanks && taken.insert(rank).second)
      numbering.rank_by_device[p][-1] = rank;
  }
  int next = taken.empty() ? 0 : *taken.rbegin() + 1;
  for (std::map<int, int>& ranks : numbering.rank_by_device) {
    if (ranks.empty()) ranks[-1] = next++;
  }
  return numbering;
}

Numbering ChooseNumbering(Job& job) {
  std::optional<Numbering> launched;
  for (const auto variable : {&Launch::torch, &Launch::mpi, &Launch::slurm}) {
    if (!launched) launched = FromLauncher(job, variable);
  }
  if (launched && !HasSeveralRanksInOneProcess(job)) return *launched;

  std::optional<Numbering> spanning;
  for (const Communicator& communicator : job.communicators) {
    if (spanning && communicator.size <= spanning->world_size) continue;
    if (auto numbering = FromCommunicator(job, communicator)) spanning = std::move(numbering);
  }
  const bool ranks_collide = !launched && std::ranges::any_of(job.processes, [](const Process& p) {
    return p.launch.torch.rank >= 0 || p.launch.mpi.rank >= 0;
  });
  job.ranks_are_assigned = ranks_collide || (!spanning && !launched && !job.processes.empty());
  if (spanning) return *spanning;
  return launched ? *launched : InOrder(job);
}

int RankOf(const std::map<int, int>& rank_by_device, const Membership& membership) {
  for (const int key : {-2 - std::max(membership.rank, 0), membership.gpu.device}) {
    if (const auto found = rank_by_device.find(key); found != rank_by_device.end())
      return found->second;
  }
  return rank_by_device.begin()->second;
}

}  // namespace

void AssignRanks(Job& job) {
  const Numbering numbering = ChooseNumbering(job);
  std::map<int, int> process_of_rank;
  for (int p = 0; p < std::ssize(job.processes); ++p) {
    for (const auto& [device, rank] : numbering.rank_by_device[p]) process_of_rank[rank] = p;
  }
  for (int rank = 0; rank < numbering.world_size && numbering.world_size <= kMostRanks; ++rank) {
    process_of_rank.try_emplace(rank, -1);
  }
  for (Communicator& communicator : job.communicators) {
    for (Member& member : communicator.members) {
      member.rank = RankOf(numbering.rank_by_device[member.process], job.MembershipOf(member));
      job.seats[member.process][member.membership].rank = member.rank;
    }
    if (const auto& listed = job.MembershipOf(communicator.members.front()).global_ranks) {
      for (const int rank : *listed) {
        if (rank >= 0) process_of_rank.try_emplace(rank, -1);
      }
    }
  }
  for (const auto& [rank, process] : process_of_rank) job.ranks.push_back({rank, process});
}

}  // namespace ncclspy
