#include "collector/analysis/join/expand_transfers.h"

#include <algorithm>
#include <array>
#include <map>
#include <optional>
#include <ranges>

#include "absl/container/flat_hash_set.h"
#include "collector/model/digests.h"
#include "collector/model/hash.h"
#include "collector/model/queries.h"

namespace ncclspy {
namespace {

constexpr uint64_t kMostCallsCounted = 1 << 22;
constexpr size_t kMostTransfersAdded = 1 << 16;

bool RunsAsTransfers(Op op) {
  return op == Op::kAllToAll || op == Op::kGather || op == Op::kScatter;
}

// Whether such a collective, called by `rank`, includes a send to or a receive from `peer`.
bool Includes(const Call& collective, int rank, Op transfer, int peer) {
  if (collective.op == Op::kAllToAll) return true;
  const bool is_with_root = (collective.op == Op::kGather) == (transfer == Op::kSend);
  return collective.peer == (is_with_root ? peer : rank);
}

// A sample of the sequence's calls that has each distinct one of its history, and the latest.
std::vector<Call> DistinctCalls(const Job& job, const Member& member, SequenceKey key) {
  std::vector<Call> calls;
  const Sequence* sequence = SequenceOf(job.MembershipOf(member), key);
  if (sequence == nullptr) return calls;
  const std::shared_ptr<const Histories> histories = sequence->histories.Peek();
  for (const Departure& departure : histories->arguments.departures)
    calls.push_back(departure.call);
  for (const Call& call : job.ProcessOf(member).calls.BackwardsOn(member.membership)) {
    if (SequenceKeyOf(call) != key) continue;
    calls.push_back(call);
    break;
  }
  return calls;
}

// How many collectives that run as transfers a member has issued, by operation and root.
using CountsByKind = std::map<std::pair<Op, int>, uint64_t>;

// Empty if neither history nor records show some of its collectives.
std::optional<CountsByKind> TallyOf(const Job& job, const Member& member) {
  const Sequence& sequence = job.MembershipOf(member).collectives;
  uint64_t known = std::min(sequence.arguments().exact_through, kMostCallsCounted);
  CountsByKind tally;
  const auto add = [&](const Call* call) {
    if (call != nullptr && RunsAsTransfers(call->op)) ++tally[{call->op, call->peer}];
  };
  for (uint64_t index = 1; index <= known; ++index) add(sequence.arguments().At(index));
  for (const Call& call : job.ProcessOf(member).calls) {
    if (call.membership != member.membership || !IsCollective(call.op) || call.index != known + 1)
      continue;
    ++known;
    add(&call);
  }
  return known == sequence.issued ? std::optional(tally) : std::nullopt;
}

// Whether `other` wrote out the collective that `caller` called: it does not have that call at its
// index, and has transfers of that size with `caller` that would answer it.
bool WritesOut(const Job& job, const Member& other, const Member& caller, const Call& collective) {
  const Membership& theirs = job.MembershipOf(other);
  const Membership& ours = job.MembershipOf(caller);
  const std::shared_ptr<const Histories> histories = theirs.collectives.histories.Peek();
  const Call* instead = histories->arguments.At(collective.index);
  const bool has_other_call = instead != nullptr && instead->op != collective.op;
  if (collective.op == Op::kAllToAll && std::ssize(theirs.peers) < theirs.size - 1) return false;
  return std::ranges::any_of(std::array{Op::kSend, Op::kRecv}, [&](Op transfer) {
    using enum SequenceKey::Kind;
    const SequenceKey own{transfer == Op::kSend ? kSends : kReceives, theirs.rank};
    const SequenceKey answer{transfer == Op::kSend ? kReceives : kSends, ours.rank};
    const bool has_surplus = theirs.collectives.issued < ours.collectives.issued &&
                             IssuedBy(ours, own).Lacks(IssuedBy(theirs, answer).at_least);
    return (has_other_call || has_surplus) &&
           Includes(collective, ours.rank, transfer, theirs.rank) &&
           std::ranges::any_of(DistinctCalls(job, other, answer),
                               [&](const Call& call) { return Bytes(call) == Bytes(collective); });
  });
}

// Judged from the furthest of the members that call such a collective. One that writes it out may
// be further still.
bool MixesBothForms(const Job& job, const Communicator& communicator) {
  const auto& members = communicator.members;
  const Sequence& first = job.MembershipOf(members.front()).collectives;
  if (std::ranges::all_of(members,
                          [&](const Member& m) { return job.MembershipOf(m).peers.empty(); }) ||
      std::ranges::all_of(members, [&](const Member& m) {
        return HaveSameArguments(job.MembershipOf(m).collectives, first);
      }))
    return false;
  const auto issued = [&](const Member& m) { return job.MembershipOf(m).collectives.issued; };
  const Member* caller = nullptr;
  std::vector<Call> collectives;
  absl::flat_hash_set<uint64_t> examined;  // Digests.
  for (const Member& member : members) {
    const uint64_t digest = job.MembershipOf(member).collectives.digests.arguments;
    if (!job.MembershipOf(member).has(Facet::kEveryCall) ||
        issued(member) <= (caller == nullptr ? 0 : issued(*caller)) ||
        (digest != 0 && !examined.insert(Mix(digest, issued(member))).second))
      continue;
    std::vector<Call> calls = DistinctCalls(job, member, {});
    std::erase_if(calls, [](const Call& call) { return !RunsAsTransfers(call.op); });
    if (calls.empty()) continue;
    caller = &member;
    collectives = std::move(calls);
  }
  return caller != nullptr && std::ranges::any_of(members, [&](const Member& other) {
           return !HaveSameArguments(job.MembershipOf(other).collectives,
                                     job.MembershipOf(*caller).collectives) &&
                  std::ranges::any_of(collectives, [&](const Call& call) {
                    return WritesOut(job, other, *caller, call);
                  });
         });
}

// Renumbers the records from the latest back, as far as both of the member's rings reach.
void Expand(const Member& member, const CountsByKind& tally, Process& process) {
  Membership& membership = process.memberships[member.membership];
  std::map<int, PeerTraffic> peers;
  for (int peer = 0; peer < membership.size; ++peer) peers[peer].peer = peer;
  uint64_t transfers = 0;
  for (const PeerTraffic& traffic : membership.peers) {
    peers[traffic.peer] = {traffic.peer, {traffic.sends.issued}, {traffic.receives.issued}};
    transfers += traffic.sends.issued + traffic.receives.issued;
  }
  uint64_t collectives = membership.collectives.issued;
  uint64_t collective = collectives;
  for (const auto& [kind, count] : tally) {
    collective -= count;
    const Call call{.peer = kind.second, .op = kind.first};
    for (auto& [peer, traffic] : peers) {
      if (Includes(call, membership.rank, Op::kSend, peer)) traffic.sends.issued += count;
      if (Includes(call, membership.rank, Op::kRecv, peer)) traffic.receives.issued += count;
    }
  }
  membership.collectives = {collective};
  membership.peers.clear();
  for (const auto& [peer, traffic] : peers) {
    if (traffic.sends.issued + traffic.receives.issued > 0) membership.peers.push_back(traffic);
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
    } else if (!RunsAsTransfers(call.op)) {
      call.index = collective--;
      calls.push_back(call);
    } else {
      if (call.group == 0) call.group = 0x8000 | (call.index & 0x7fff);
      const Call whole = call;
      for (call.peer = membership.size - 1; call.peer >= 0; --call.peer) {
        for (const Op op : {Op::kRecv, Op::kSend}) {
          call.op = op;
          if (Includes(whole, membership.rank, op, call.peer)) add_transfer(call);
        }
      }
    }
  }
  process.calls = std::vector(calls.rbegin(), calls.rend());
  AddDigests(process);
}

}  // namespace

void ExpandToTransfers(Job& job) {
  for (const Communicator& communicator : job.communicators) {
    if (communicator.backend != Backend::kNccl || !MixesBothForms(job, communicator)) continue;
    for (const Member& member : communicator.members) {
      Process& process = job.processes[member.process];
      const std::optional<CountsByKind> tally = TallyOf(job, member);
      // Without a tally, the member's counts prove nothing, as when graph launches go
      // uncounted.
      if (!tally) process.memberships[member.membership].unseen_graph_launches = true;
      if (tally && !tally->empty()) Expand(member, *tally, process);
    }
  }
}

}  // namespace ncclspy
