#pragma once

#include <string>
#include <vector>

#include "collector/model/event.h"
#include "collector/model/process.h"

namespace ncclspy {

struct Member {
  int rank = 0;        // Global.
  int process = 0;     // Into Job::processes.
  int membership = 0;  // Into that process's memberships.
};

struct Communicator {
  std::string id;
  std::string name;  // For people, never empty: "world", the framework's name, or a short id.
  int size = 0;      // 0 when not known.
  std::vector<Member> members;  // Those that were seen, by their rank in the communicator.
  Backend backend = Backend::kNccl;
};

// 'communicator "world" (4 ranks)'.
std::string Describe(const Communicator& communicator);

struct Rank {
  int rank = 0;
  int process = -1;  // Into Job::processes; -1 when it was not seen.
};

// The evidence of one attempt of one job, joined across its processes.
struct Job {
  std::string id;   // Shared by the attempts of a restarted job.
  int attempt = 0;  // The highest restart count among its processes.
  Nanos started_unix = 0;
  std::vector<Process> processes;
  std::vector<Communicator> communicators;
  std::vector<Rank> ranks;  // Ascending, unseen ones included. One process may own several.
  // No launcher numbered these processes as one job, so people know them by host and pid.
  bool ranks_are_assigned = false;
  std::vector<Event> events;
  std::vector<std::string> gaps;

  // For each process and each of its memberships: the communicator, and the global rank.
  struct Seat {
    int communicator = 0;
    int rank = 0;
  };
  std::vector<std::vector<Seat>> seats;

  const Process& ProcessOf(const Member& member) const { return processes[member.process]; }
  const Membership& MembershipOf(const Member& member) const {
    return ProcessOf(member).memberships[member.membership];
  }
  // Null for a rank that was not seen.
  const Process* ProcessOfRank(int rank) const;
  // The member with this rank within the communicator, or null if it was not seen.
  const Member* MemberAt(const Communicator& communicator, int rank_in_communicator) const;
};

}  // namespace ncclspy
