#include "collector/model/queries.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "collector/model/wording.h"

namespace ncclspy {

std::optional<SequenceKey> SequenceKeyOf(const Call& call) {
  if (call.membership == kNoMembership) return std::nullopt;
  if (IsCollective(call.op) || (call.op == Op::kUnknown && call.index != 0)) return SequenceKey{};
  if (call.op == Op::kSend) return SequenceKey{SequenceKey::kSends, call.peer};
  if (call.op == Op::kRecv) return SequenceKey{SequenceKey::kReceives, call.peer};
  if (call.op == Op::kSplit) return SequenceKey{SequenceKey::kSplits};
  if (call.op == Op::kInit) return SequenceKey{SequenceKey::kCreation};
  return std::nullopt;
}

bool WasIssued(const Call& call) {
  constexpr uint32_t kBlockedMicroseconds = 500'000;
  return call.outcome == Outcome::kReturned || call.outcome == Outcome::kInCall ||
         (call.outcome == Outcome::kFailed && call.duration_us >= kBlockedMicroseconds);
}

const Sequence* SequenceOf(const Membership& membership, SequenceKey key) {
  if (key.kind == SequenceKey::kCollectives) return &membership.collectives;
  if (key.kind != SequenceKey::kSends && key.kind != SequenceKey::kReceives) return nullptr;
  const auto traffic = std::ranges::lower_bound(membership.peers, key.peer, {}, &PeerTraffic::peer);
  if (traffic == membership.peers.end() || traffic->peer != key.peer) return nullptr;
  return key.kind == SequenceKey::kSends ? &traffic->sends : &traffic->receives;
}

const Call* FindRecord(const Job& job, const Member& member, SequenceKey key, uint64_t index) {
  const Process& process = job.ProcessOf(member);
  const Sequence* sequence = SequenceOf(job.MembershipOf(member), key);
  if (process.source == Source::kSegment && sequence != nullptr &&
      sequence->issued > index + process.calls.size()) {
    return nullptr;
  }
  for (auto call = process.calls.rbegin(); call != process.calls.rend(); ++call) {
    if (call->membership != member.membership || !WasIssued(*call) || SequenceKeyOf(*call) != key)
      continue;
    if (call->index == index) return &*call;
    if (call->index < index && process.source == Source::kSegment) break;
  }
  return nullptr;
}

std::optional<CallView> CallAt(const Job& job, const Member& member, SequenceKey key,
                               uint64_t index) {
  if (const Call* record = FindRecord(job, member, key, index)) {
    return ViewOf(job, member.process, *record);
  }
  const Sequence* sequence = SequenceOf(job.MembershipOf(member), key);
  if (sequence == nullptr || index > sequence->issued) return std::nullopt;
  const Call* arguments = sequence->arguments.At(index);
  const Call* site = sequence->sites.At(index);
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

CallView ViewOf(const Job& job, int process, const Call& call) {
  CallView view{.call = call};
  const Process& owner = job.processes[process];
  if (call.stack < owner.stacks.size()) view.stack = owner.stacks[call.stack];
  if (IsSendOrRecv(call.op) && call.membership != kNoMembership) {
    const int communicator = job.seats[process][call.membership].communicator;
    view.peer_rank = GlobalRank(job, job.communicators[communicator], call.peer);
  }
  return view;
}

std::optional<CallView> LastCallOf(const Job& job, int rank) {
  const Process* process = job.ProcessOfRank(rank);
  if (process == nullptr) return std::nullopt;
  const int p = static_cast<int>(process - job.processes.data());
  for (auto call = process->calls.rbegin(); call != process->calls.rend(); ++call) {
    if (call->membership == kNoMembership || IsTeardown(call->op)) continue;
    if (job.seats[p][call->membership].rank == rank) return ViewOf(job, p, *call);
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
  return std::ranges::none_of(job.ranks, [](const Rank& rank) { return rank.process < 0; });
}

int UnseenMembers(const Communicator& communicator) {
  return std::max(0, communicator.size - static_cast<int>(communicator.members.size()));
}

std::string Mention(const Communicator& communicator) {
  return absl::StrCat("communicator \"", communicator.name, "\"",
                      communicator.size > 0 ? " (" + Counted(communicator.size, "rank") + ")" : "");
}

std::string AtSite(const std::optional<CallView>& view) {
  const Frame* frame = view && view->stack ? UserFrame(*view->stack) : nullptr;
  if (frame == nullptr) return "";
  return (view->stack->python_is_earlier ? " after " : " at ") + FormatLocation(*frame);
}

std::vector<int> Ascending(std::vector<int> ranks) {
  std::ranges::sort(ranks);
  ranks.erase(std::unique(ranks.begin(), ranks.end()), ranks.end());
  return ranks;
}

std::string RanksThat(const std::vector<int>& ranks, const char* singular, const char* plural) {
  return absl::StrCat(Capitalised(FormatRanks(ranks)), " ", ranks.size() == 1 ? singular : plural);
}

}  // namespace ncclspy
