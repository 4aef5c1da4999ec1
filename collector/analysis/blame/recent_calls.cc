#include "collector/analysis/blame/recent_calls.h"

#include <algorithm>
#include <tuple>

#include "absl/container/flat_hash_map.h"
#include "collector/model/queries.h"

namespace ncclspy {
namespace {

bool IsCounted(const Call& call) {
  return call.index != 0 && WasIssued(call) && SequenceKeyOf(call) && call.op != Op::kSplit;
}

// By membership: how many collectives, then how many sends and receives, it has issued.
std::vector<uint64_t> CallsPerRing(const Process& process) {
  std::vector<uint64_t> calls;
  for (const Membership& membership : process.memberships) {
    calls.push_back(membership.collectives.issued);
    uint64_t& transfers = calls.emplace_back();
    for (const PeerTraffic& traffic : membership.peers)
      transfers += traffic.sends.issued + traffic.receives.issued;
  }
  return calls;
}

size_t RingOf(const Call& call) { return 2 * size_t{call.membership} + IsSendOrRecv(call.op); }

// The position of the oldest record of the ring that was the last to lose one. What came before it
// is incomplete. Only the latest `most` wanted calls matter, so the scan may stop short of it.
size_t Horizon(const Process& process, size_t most,
               const std::function<bool(const Call&)>& is_wanted) {
  if (!process.has(Facet::kEveryCall)) return 0;
  struct Ring {
    uint64_t kept = 0;
    size_t oldest = 0;
    bool may_end_early = false;  // Its oldest record so far is among the latest `most`.
  };
  const std::vector<uint64_t> issued = CallsPerRing(process);
  std::vector<Ring> rings(issued.size());
  size_t seen = 0;
  size_t in_doubt = 0;
  for (auto call = process.calls.Backwards();
       call != std::default_sentinel && (seen < most || in_doubt > 0); ++call) {
    if (!is_wanted(*call)) continue;
    Ring& ring = rings[RingOf(*call)];
    const bool may_end_early = ++seen <= most && ring.kept + 1 < issued[RingOf(*call)];
    in_doubt = in_doubt + may_end_early - ring.may_end_early;
    ring = {ring.kept + 1, call.position(), may_end_early};
  }
  size_t horizon = 0;
  for (const Ring& ring : rings) {
    if (ring.may_end_early) horizon = std::max(horizon, ring.oldest);
  }
  return horizon;
}

}  // namespace

RecentCalls RecentCallsOf(const Process& process, size_t most,
                          const std::function<bool(int)>& includes) {
  const auto is_wanted = [&](const Call& call) {
    return IsCounted(call) && (!includes || includes(call.membership));
  };
  const auto horizon =
      process.calls.rend() - static_cast<ptrdiff_t>(Horizon(process, most, is_wanted));
  absl::flat_hash_map<std::tuple<int, int, int>, uint64_t> later_index;
  RecentCalls recent;
  for (auto call = process.calls.rbegin(); call != horizon && recent.size() < most; ++call) {
    if (!is_wanted(*call)) continue;
    const SequenceKey key = SequenceKeyOf(*call).value_or(SequenceKey{});
    uint64_t& later = later_index[{call->membership, key.kind, key.peer}];
    if (later > call->index + 1) break;
    later = call->index;
    recent.push_back(&*call);
  }
  return recent;
}

}  // namespace ncclspy
