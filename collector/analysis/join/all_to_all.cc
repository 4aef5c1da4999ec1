#include "collector/analysis/join/all_to_all.h"

#include <algorithm>
#include <map>
#include <optional>
#include <ranges>

#include "collector/model/queries.h"

namespace ncclspy {
namespace {

constexpr uint64_t kMostCallsCounted = 1 << 22;
constexpr size_t kMostTransfersAdded = 1 << 16;

// The bytes of the sequence's calls of this kind, by its history and its records.
std::vector<uint64_t> SizesOf(const Job& job, const Member& member, SequenceKey key, Op op) {
  std::vector<uint64_t> sizes;
  const Sequence* sequence = SequenceOf(job.MembershipOf(member), key);
  if (sequence == nullptr) return sizes;
  for (const Departure& departure : sequence->arguments.departures) {
    if (departure.call.op == op) sizes.push_back(Bytes(departure.call));
  }
  const Call* last =
      LatestCallOn(job, member, [&](const Call& call) { return SequenceKeyOf(call) == key; });
  if (last != nullptr && last->op == op) sizes.push_back(Bytes(*last));
  return sizes;
}

// Empty if neither history nor records show some of its collectives.
std::optional<uint64_t> CountAllToAlls(const Job& job, const Member& member) {
  const Sequence& sequence = job.MembershipOf(member).collectives;
  uint64_t known = std::min(sequence.arguments.exact_through, kMostCallsCounted);
  uint64_t count = 0;
  for (uint64_t index = 1; index <= known; ++index) {
    const Call* call = sequence.arguments.At(index);
    count += call != nullptr && call->op == Op::kAllToAll;
  }
  for (const Call& call : job.ProcessOf(member).calls) {
    if (call.membership != member.membership || !IsCollective(call.op) || call.index != known + 1)
      continue;
    ++known;
    count += call.op == Op::kAllToAll;
  }
  return known == sequence.issued ? std::optional(count) : std::nullopt;
}

// Whether `other` has received more from `caller` than that has sent, and of an all-to-all's size.
bool StandsInFor(const Job& job, const Member& other, const Member& caller,
                 const std::vector<uint64_t>& sizes) {
  const Membership& theirs = job.MembershipOf(other);
  const Membership& ours = job.MembershipOf(caller);
  const SequenceKey receives{SequenceKey::kReceives, ours.rank};
  return theirs.collectives.issued < ours.collectives.issued &&
         std::ssize(theirs.peers) >= theirs.size - 1 &&
         IssuedBy(ours, {SequenceKey::kSends, theirs.rank})
             .Lacks(IssuedBy(theirs, receives).at_least) &&
         std::ranges::any_of(
             SizesOf(job, other, receives, Op::kRecv),
             [&](uint64_t size) { return std::ranges::count(sizes, size) > 0; });
}

// Renumbers the records from the latest back, as far as both of the member's rings reach.
void Expand(const Member& member, uint64_t all_to_alls, Process& process) {
  Membership& membership = process.memberships[member.membership];
  std::map<int, PeerTraffic> peers;
  for (int peer = 0; peer < membership.size; ++peer) peers[peer].peer = peer;
  uint64_t transfers = 0;
  for (const PeerTraffic& traffic : membership.peers) {
    peers[traffic.peer] = {traffic.peer, {traffic.sends.issued}, {traffic.receives.issued}};
    transfers += traffic.sends.issued + traffic.receives.issued;
  }
  uint64_t collectives = membership.collectives.issued;
  uint64_t collective = collectives - all_to_alls;
  membership.collectives = {collective};
  membership.peers.clear();
  for (auto& [peer, traffic] : peers) {
    traffic.sends.issued += all_to_alls;
    traffic.receives.issued += all_to_alls;
    membership.peers.push_back(traffic);
  }
  const auto is_own = [&](const Call& call) {
    return call.membership == member.membership && MovesData(call.op) && call.index != 0;
  };
  size_t kept[2] = {};  // Records of collectives, and of transfers.
  for (const Call& call : process.calls) kept[IsSendOrRecv(call.op)] += is_own(call);
  const bool has_wrapped[2] = {kept[0] < collectives, kept[1] < transfers};

  std::vector<Call> calls;
  const auto add_transfer = [&](Call call) {
    PeerTraffic& traffic = peers[call.peer];
    call.index = (call.op == Op::kSend ? traffic.sends : traffic.receives).issued--;
    calls.push_back(call);
  };
  for (Call call : process.calls | std::views::reverse) {
    if (!is_own(call)) {
      calls.push_back(call);
      continue;
    }
    if ((has_wrapped[0] && kept[0] == 0) || (has_wrapped[1] && kept[1] == 0) ||
        calls.size() > process.calls.size() + kMostTransfersAdded)
      continue;
    --kept[IsSendOrRecv(call.op)];
    if (IsSendOrRecv(call.op)) {
      add_transfer(call);
    } else if (call.op != Op::kAllToAll) {
      call.index = collective--;
      calls.push_back(call);
    } else {
      if (call.group == 0) call.group = 0x8000 | (call.index & 0x7fff);
      for (call.peer = membership.size - 1; call.peer >= 0; --call.peer) {
        for (const Op op : {Op::kRecv, Op::kSend}) {
          call.op = op;
          add_transfer(call);
        }
      }
    }
  }
  process.calls.assign(calls.rbegin(), calls.rend());
}

}  // namespace

void ExpandAllToAll(Job& job) {
  for (const Communicator& communicator : job.communicators) {
    const auto& members = communicator.members;
    const Member& caller = *std::ranges::max_element(
        members, {}, [&](const Member& m) { return job.MembershipOf(m).collectives.issued; });
    if (!job.MembershipOf(caller).has(Facet::kEveryCall)) continue;
    const std::vector<uint64_t> sizes = SizesOf(job, caller, {}, Op::kAllToAll);
    const auto other = std::ranges::find_if(members, [&](const Member& m) {
      return !sizes.empty() && StandsInFor(job, m, caller, sizes);
    });
    if (other == members.end()) continue;
    for (const Member& member : members) {
      Process& process = job.processes[member.process];
      const std::optional<uint64_t> count = CountAllToAlls(job, member);
      // Its counts then prove nothing, as when graph launches go uncounted.
      if (!count) process.memberships[member.membership].unseen_graph_launches = true;
      if (count > 0U) Expand(member, *count, process);
    }
  }
}

}  // namespace ncclspy
