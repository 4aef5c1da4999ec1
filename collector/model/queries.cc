#include "collector/model/queries.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "collector/model/wording.h"

namespace ncclspy {
namespace {

// Stops at the record, or at the scan's end.
CallList::Scan ScanToRecord(const Job& job, const Member& member, SequenceKey key, uint64_t index) {
  const bool is_unbroken = job.MembershipOf(member).has(Facet::kEveryCall);
  const CallList& calls = job.ProcessOf(member).calls;
  const Sequence* sequence = SequenceOf(job.MembershipOf(member), key);
  if (is_unbroken && sequence != nullptr && sequence->issued > index + calls.size()) return {};
  for (auto call = calls.BackwardsOn(member.membership); call != std::default_sentinel; ++call) {
    if ((key.kind == SequenceKey::kStore && IsStoreWait(call->op)) ||
        (key.kind == SequenceKey::kShrink && call->op == Op::kShrink) ||
        (key.kind == SequenceKey::kTeardown && IsTeardown(call->op)))
      return call;
    if (SequenceKeyOf(*call) != key || !WasIssued(*call)) continue;
    if (call->index == index) return call;
    if (call->index < index && is_unbroken) break;
  }
  return {};
}

}  // namespace

const Sequence* SequenceOf(const Membership& membership, SequenceKey key) {
  if (key.kind == SequenceKey::kCollectives) return &membership.collectives;
  if (key.kind != SequenceKey::kSends && key.kind != SequenceKey::kReceives) return nullptr;
  // A peer's place is its rank less the absent ones below it, so an all-to-all needs no search.
  const int absent = std::max(0, membership.size - static_cast<int>(membership.peers.size()));
  const auto place = [&](int64_t at) {
    return membership.peers.begin() + std::clamp<int64_t>(at, 0, std::ssize(membership.peers));
  };
  const auto traffic = std::ranges::lower_bound(place(membership.size > 0 ? key.peer - absent : 0),
                                                place(key.peer), key.peer, {}, &PeerTraffic::peer);
  if (traffic == membership.peers.end() || traffic->peer != key.peer) return nullptr;
  return key.kind == SequenceKey::kSends ? &traffic->sends : &traffic->receives;
}

const Sequence& SequenceOrEmpty(const Membership& membership, SequenceKey key) {
  static const Sequence kEmpty;
  const Sequence* sequence = SequenceOf(membership, key);
  return sequence != nullptr ? *sequence : kEmpty;
}

const Call* LatestCallOn(const Job& job, const Member& member,
                         absl::FunctionRef<bool(const Call&)> accept) {
  const CallList& calls = job.ProcessOf(member).calls;
  const auto call =
      std::ranges::find_if(calls.BackwardsOn(member.membership), std::default_sentinel, accept);
  return call != std::default_sentinel ? &calls[call.position()] : nullptr;
}

CallCount IssuedBy(const Membership& membership, SequenceKey key) {
  if (key.kind == SequenceKey::kSplits) return {membership.splits};
  if (key.kind == SequenceKey::kCreation) return {1};
  const Sequence* sequence = SequenceOf(membership, key);
  const uint64_t issued = sequence != nullptr ? sequence->issued : 0;
  // A dump that cannot count transfers still lists each unfinished one, and those are paired.
  const bool may_be_uncounted =
      key.kind != SequenceKey::kCollectives && issued == 0 &&
      (membership.has(Facet::kEveryCall) ? membership.peers_incomplete
                                         : !membership.has(Facet::kLatestCalls));
  return {issued, !may_be_uncounted && !membership.unseen_graph_launches &&
                      (sequence == nullptr || !sequence->issued_is_minimum)};
}

uint64_t SiteOf(const Process& process, const Call* call) {
  const Stack* stack = call != nullptr ? process.StackOf(*call) : nullptr;
  return stack != nullptr ? stack->site : 0;
}

const Call* FindRecord(const Job& job, const Member& member, SequenceKey key, uint64_t index) {
  const CallList::Scan record = ScanToRecord(job, member, key, index);
  return record != std::default_sentinel ? &job.ProcessOf(member).calls[record.position()]
                                         : nullptr;
}

std::optional<CallView> CallAt(const Job& job, const Member& member, SequenceKey key,
                               uint64_t index) {
  if (const auto record = ScanToRecord(job, member, key, index); record != std::default_sentinel)
    return ViewOf(job, member.process, *record);
  const Sequence* sequence = SequenceOf(job.MembershipOf(member), key);
  if (sequence == nullptr || index > sequence->issued) return std::nullopt;
  const std::shared_ptr<const Histories> histories = sequence->histories.Peek();
  const Call* arguments = histories->arguments.At(index);
  const Call* site = histories->sites.At(index);
  if (arguments == nullptr && site == nullptr) return std::nullopt;

  Call call = arguments != nullptr ? *arguments : Call{.op = site->op};
  const bool is_pinned = call.index == index;
  if (!is_pinned) {
    call.stack = site != nullptr ? site->stack : kNoStack;
    call.entered = site != nullptr && site->index == index ? site->entered : 0;
  }
  call.index = index;
  call.membership = static_cast<uint16_t>(member.membership);
  call.outcome = Outcome::kReturned;
  call.progress = Progress::kUnknown;
  return ViewOf(job, member.process, call);
}

const TensorList* TensorListAt(const Membership& membership, uint64_t index) {
  const auto list =
      std::ranges::lower_bound(membership.tensor_lists, index, {}, &TensorList::index);
  return list != membership.tensor_lists.end() && list->index == index ? &*list : nullptr;
}

CallView ViewOf(const Job& job, int process, const Call& call) {
  CallView view{.call = call};
  const Process& owner = job.processes[process];
  if (call.stack < owner.stacks.size()) view.stack = owner.stacks[call.stack];
  if (IsSendOrRecv(call.op) && call.membership != kNoMembership) {
    const int communicator = job.seats[process][call.membership].communicator;
    view.peer_rank = GlobalRank(job, job.communicators[communicator], call.peer);
  }
  if (IsCollective(call.op) && call.membership != kNoMembership) {
    if (const TensorList* list = TensorListAt(owner.memberships[call.membership], call.index))
      view.list = std::make_shared<const TensorList>(*list);
  }
  return view;
}

std::optional<CallView> LastCallOf(const Job& job, int rank, Teardown teardown) {
  const Process* process = job.ProcessOfRank(rank);
  if (process == nullptr) return std::nullopt;
  const int p = static_cast<int>(process - job.processes.data());
  for (auto call = process->calls.rbegin(); call != process->calls.rend(); ++call) {
    if (teardown == Teardown::kLeftOut && IsTeardown(call->op)) continue;
    if (call->membership == kNoMembership || job.seats[p][call->membership].rank == rank)
      return ViewOf(job, p, *call);
  }
  return std::nullopt;
}

int GlobalRank(const Job& job, const Communicator& communicator, int rank_in_communicator) {
  if (rank_in_communicator < 0) return -1;
  if (const Member* member = job.MemberAt(communicator, rank_in_communicator)) return member->rank;
  const auto& listed = job.MembershipOf(communicator.members.front()).global_ranks;
  if (listed && rank_in_communicator < std::ssize(*listed)) return (*listed)[rank_in_communicator];
  const auto is_numbered_globally = [&](const Member& m) {
    return job.MembershipOf(m).rank == m.rank;
  };
  const bool spans_job = communicator.size == std::ssize(job.ranks) &&
                         is_numbered_globally(communicator.members.front()) &&
                         is_numbered_globally(communicator.members.back());
  return spans_job && rank_in_communicator < communicator.size ? rank_in_communicator : -1;
}

bool AllSeen(const Job& job) {
  return std::ranges::all_of(job.ranks, [&](const Rank& rank) {
    return rank.process >= 0 && job.processes[rank.process].source == job.processes.front().source;
  });
}

const char* LibrariesOf(const Job& job) {
  const auto uses = [&](Backend backend) {
    return std::ranges::count(job.communicators, backend, &Communicator::backend) > 0;
  };
  return !uses(Backend::kGloo) ? "NCCL" : uses(Backend::kNccl) ? "NCCL or Gloo" : "Gloo";
}

bool HasTransportCounters(const Job& job) {
  return std::ranges::any_of(job.processes, [](const Process& process) {
    return std::ranges::any_of(process.memberships,
                               [](const Membership& m) { return m.transport.has_value(); });
  });
}

bool AnyHas(const Job& job, Facet facet) {
  return std::ranges::any_of(job.processes, [&](const Process& p) { return p.has(facet); });
}

std::vector<int> RanksOf(const Communicator& communicator) {
  std::vector<int> ranks;
  ranks.reserve(communicator.members.size());
  for (const Member& member : communicator.members) ranks.push_back(member.rank);
  return Ascending(std::move(ranks));
}

int UnseenMembers(const Communicator& communicator) {
  return std::max(0, communicator.size - static_cast<int>(communicator.members.size()));
}

std::string AtSite(const std::optional<CallView>& view) {
  const Frame* frame = view && view->stack ? UserFrame(*view->stack) : nullptr;
  if (frame == nullptr) return "";
  return (view->stack->python_is_earlier ? " after " : " at ") + FormatLocation(*frame);
}

}  // namespace ncclspy
