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

// The oldest record of the ring that was the last to lose one. What came before it is incomplete.
const Call* Horizon(const Process& process, const std::function<bool(const Call&)>& is_wanted) {
  if (!process.has(Facet::kEveryCall)) return nullptr;
  const std::vector<uint64_t> issued = CallsPerRing(process);
  std::vector<uint64_t> kept(issued.size());
  std::vector<const Call*> oldest(issued.size());
  for (const Call& call : process.calls) {
    if (is_wanted(call) && kept[RingOf(call)]++ == 0) oldest[RingOf(call)] = &call;
  }
  const Call* horizon = nullptr;
  for (size_t ring = 0; ring < issued.size(); ++ring) {
    if (kept[ring] < issued[ring]) horizon = std::max(horizon, oldest[ring], std::less<>());
  }
  return horizon;
}

}  // namespace

RecentCalls RecentCallsOf(const Process& process, size_t most,
                          const std::function<bool(int)>& includes) {
  const auto is_wanted = [&](const Call& call) {
    return IsCounted(call) && (!includes || includes(call.membership));
  };
  const Call* horizon = Horizon(process, is_wanted);
  absl::flat_hash_map<std::tuple<int, int, int>, uint64_t> later_index;
  RecentCalls recent;
  for (auto call = process.calls.rbegin(); call != process.calls.rend() && recent.size() < most;
       ++call) {
    if (!is_wanted(*call)) continue;
    const SequenceKey key = SequenceKeyOf(*call).value_or(SequenceKey{});
    uint64_t& later = later_index[{call->membership, key.kind, key.peer}];
    if (later > call->index + 1) break;
    later = call->index;
    recent.push_back(&*call);
    if (&*call == horizon) break;
  }
  return recent;
}

}  // namespace ncclspy
