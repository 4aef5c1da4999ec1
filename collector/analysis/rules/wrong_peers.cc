#include <algorithm>
#include <set>

#include "absl/strings/str_cat.h"
#include "collector/analysis/rules/rules.h"
#include "collector/model/wording.h"

namespace ncclspy {
namespace {

// The peers of the earlier transfers from the line of `call`, if it had settled on them: none was
// new in the later half of those transfers.
std::set<int> UsualPeers(const Process& process, const Call& call) {
  std::vector<const Call*> earlier;
  for (const Call& other : process.calls.Before(call)) {
    if (other.membership == call.membership && other.op == call.op && other.stack == call.stack &&
        WasIssued(other))
      earlier.push_back(&other);
  }
  std::set<int> peers;
  for (size_t i = 0; i < earlier.size(); ++i) {
    if (peers.insert(earlier[i]->peer).second && 2 * i >= earlier.size()) return {};
  }
  return earlier.size() >= 2 * peers.size() ? peers : std::set<int>{};
}

// A usual peer that has issued a transfer which the caller has not answered, or null.
const Member* UnansweredPeer(const Job& job, const Communicator& communicator, const Member& caller,
                             const Call& call) {
  const Membership& own = job.MembershipOf(caller);
  const auto [ours, theirs] = call.op == Op::kSend
                                  ? std::pair(SequenceKey::kSends, SequenceKey::kReceives)
                                  : std::pair(SequenceKey::kReceives, SequenceKey::kSends);
  for (const int peer : UsualPeers(job.ProcessOf(caller), call)) {
    const Member* partner = job.MemberAt(communicator, peer);
    if (partner != nullptr &&
        IssuedBy(own, {ours, peer})
            .Lacks(IssuedBy(job.MembershipOf(*partner), {theirs, own.rank}).at_least))
      return partner;
  }
  return nullptr;
}

}  // namespace

// In a ring, rank 2 receives from rank 3 for the first time, and leaves rank 1's usual send
// unanswered. Rank 3 is the one that is waited for, but rank 2 is the one that changed.
void ProposeWrongPeers(const Facts& facts, Proposals& proposals) {
  const Job& job = facts.job;
  const std::vector<Pairing>& pairings = facts.replayed.pairings.pairings;
  for (int i = 0; i < std::ssize(pairings); ++i) {
    const Pairing& pairing = pairings[i];
    if (pairing.kind != SequenceKey::kSends || pairing.has_unseen || pairing.is_uncounted) continue;
    const bool sender_called = pairing.participants[0].issued.Includes(1);
    const Participant& caller = pairing.participants[sender_called ? 0 : 1];
    const Participant& stranger = pairing.participants[sender_called ? 1 : 0];
    const Call* call =
        stranger.issued.Lacks(1) ? FindRecord(job, *caller.member, caller.key, 1) : nullptr;
    const Member* usual =
        call == nullptr || call->stack == kNoStack
            ? nullptr
            : UnansweredPeer(job, job.communicators[pairing.communicator], *caller.member, *call);
    // A peer that has yet to make any transfer may be a newcomer that is due, and late.
    if (usual == nullptr || job.MembershipOf(*stranger.member).peers.empty()) continue;
    const int rank = caller.member->rank;
    const bool sends = call->op == Op::kSend;
    Candidate& candidate = proposals.Add(
        Rule::kDivergence,
        {.kind = Kind::kMismatch,
         .culprits = {rank},
         .confidence = Confidence::kLikely,
         .code = Code::kP2pWrongPeer,
         .summary =
             absl::StrCat("Rank ", rank, sends ? " sent to rank " : " received from rank ",
                          stranger.member->rank, AtSite(ViewOf(job, caller.member->process, *call)),
                          ", a peer that it had never used, on ",
                          Describe(job.communicators[pairing.communicator]), "."),
         .reasons = {absl::StrCat("Its usual peer at that line is rank ", usual->rank, ", whose ",
                                  sends ? "receive" : "send", " it has left unanswered.")},
         .first_divergence = facts.replayed.DivergenceAt({.pairing = i, .index = 1}, {rank})});
    candidate.age = facts.context.activities[caller.member->process].last_call - call->entered;
    candidate.needs = Needs::kHang;
    for (const Rank& other : job.ranks) candidate.accounts_for.push_back(other.rank);
    return;
  }
}

}  // namespace ncclspy
