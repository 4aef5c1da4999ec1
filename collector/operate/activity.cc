#include "collector/operate/activity.h"

#include <algorithm>

#include "collector/model/queries.h"

namespace ncclspy {

uint64_t CallsOn(const Membership& membership) {
  uint64_t calls = membership.collectives.issued;
  for (const PeerTraffic& peer : membership.peers)
    calls += peer.sends.issued + peer.receives.issued;
  return calls;
}

uint64_t ProgressCount(const Process& process) {
  uint64_t count = 0;
  for (const Membership& membership : process.memberships) {
    if (membership.backend == Backend::kStore) continue;
    const uint64_t steps_of_life =
        1 + (membership.state != CommState::kCreating ? 1 : 0) + (membership.ended != 0 ? 1 : 0);
    count += CallsOn(membership) + membership.splits + steps_of_life;
  }
  return count;
}

const Call* LatestCall(const Process& process) {
  return process.calls.empty() ? nullptr : &process.calls.back();
}

Nanos SilenceOf(const Process& process) {
  const Call* call = LatestCall(process);
  if (call == nullptr) return process.started == 0 ? 0 : process.sampled - process.started;
  return std::max<Nanos>(process.sampled - call->entered - Nanos{call->duration_us} * 1000, 0);
}

bool HasFailed(const Process& process) {
  return process.liveness == Liveness::kDead || process.exit_status.value_or(0) != 0;
}

bool HasLiveProcess(const Job& job) {
  return std::ranges::any_of(
      job.processes, [](const Process& process) { return process.liveness == Liveness::kAlive; });
}

bool HasUnseenRank(const Job& job) {
  return std::ranges::any_of(job.ranks, [](const Rank& rank) { return rank.process < 0; });
}

bool HasLauncherId(const Job& job) {
  return std::ranges::any_of(job.processes, [](const Process& process) {
    return !process.launch.job_id.empty() || !process.launch.master.empty();
  });
}

bool LacksRanks(const Job& job) {
  if (HasUnseenRank(job)) return true;
  // Without a launcher's world size, ranks may be numbered by a communicator of this node's own.
  const auto spans_nodes = [&](const Communicator& communicator) {
    return UnseenMembers(communicator) > 0 &&
           job.MembershipOf(communicator.members.front()).state != CommState::kDestroyed;
  };
  return !HasLauncherId(job) && std::ranges::any_of(job.communicators, spans_nodes);
}

}  // namespace ncclspy
