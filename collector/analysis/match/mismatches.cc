#include "collector/analysis/match/mismatches.h"

#include <algorithm>
#include <map>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_cat.h"
#include "collector/model/wording.h"

namespace ncclspy {
namespace {

int KnownArguments(const Call& call) {
  return (call.op != Op::kUnknown && call.op != Op::kCoalesced) + (call.count != kUnknownCount) +
         (call.dtype != DataType::kUnknown);
}

class Aligner {
 public:
  Aligner(const Context& context, const Pairings& paired)
      : job_(context.job), pairings_(paired.pairings) {}

  Alignment Run() && {
    for (int t = 0; t < std::ssize(pairings_); ++t) {
      const Pairing& pairing = pairings_[t];
      const bool has_arguments =
          pairing.kind == SequenceKey::kCollectives || pairing.kind == SequenceKey::kSends;
      if (!has_arguments) continue;
      // Unseen graph launches leave a rank's indices behind those of a rank that did not capture.
      std::vector<const Participant*> participants;
      for (const Participant& participant : pairing.participants) {
        const Membership& membership = job_.MembershipOf(*participant.member);
        if (SequenceOf(membership, participant.key) != nullptr && !membership.unseen_graph_launches)
          participants.push_back(&participant);
      }
      if (participants.size() < 2) continue;
      first_.reset();
      only_type_.reset();
      ComparePairing(t, participants);
      if (only_type_) WarnOfTypes(pairing, *only_type_);
    }
    return std::move(result_);
  }

 private:
  const Sequence& Of(const Participant* participant) const {
    return *SequenceOf(job_.MembershipOf(*participant->member), participant->key);
  }

  bool Same(const Call& a, const Call& b) {
    const Difference difference = Compare(a, b);
    if (difference == Difference::kOnlyType && !only_type_) only_type_ = {a, b};
    return difference <= Difference::kOnlyType;
  }

  void Note(uint64_t index) { first_ = std::min(first_.value_or(index), index); }

  void ComparePairing(int t, const std::vector<const Participant*>& participants) {
    const Participant* reference = std::ranges::max(
        participants, {}, [&](const Participant* s) { return Of(s).arguments.exact_through; });
    const History& history = Of(reference).arguments;
    uint64_t exact_through = history.exact_through;
    bool is_complete = true;
    for (const Participant* participant : participants) {
      const History& other = Of(participant).arguments;
      const auto index =
          FirstDifference(history, other, 1, first_.value_or(history.exact_through), 0,
                          [&](const Call& a, const Call& b) { return Same(a, b); });
      if (index) Note(*index);
      if (other.exact_through < participant->issued) {
        is_complete = false;
        exact_through = std::min(exact_through, other.exact_through);
      }
    }
    std::optional<Bracket> bracket;
    if (!is_complete && (!first_ || *first_ > exact_through)) {
      const uint64_t records_from = CompareRecords(participants, exact_through);
      bracket = BracketOf(participants);
      if (bracket)
        bracket->first = std::min(bracket->last, std::max(bracket->first, exact_through + 1));
      // Records that reach back to the bracket settle it, also when they find no difference.
      if (bracket && (records_from <= bracket->first || (first_ && *first_ <= bracket->first)))
        bracket.reset();
    }
    if (bracket) {
      result_.mismatches.push_back(
          {t, bracket->first, std::min(bracket->last, first_.value_or(bracket->last))});
    } else if (first_) {
      result_.mismatches.push_back({t, *first_});
    }
  }

  // Compares the records beyond `after`. Returns the index from which every participant has them.
  uint64_t CompareRecords(const std::vector<const Participant*>& participants, uint64_t after) {
    absl::flat_hash_map<uint64_t, const Call*> first_seen;
    uint64_t records_from = 0;
    for (const Participant* participant : participants) {
      uint64_t run_began = participant->issued + 1;
      uint64_t previous = 0;
      for (const Call& call : job_.ProcessOf(*participant->member).calls) {
        if (call.membership != participant->member->membership || call.index <= after ||
            !WasIssued(call) || SequenceKeyOf(call) != participant->key) {
          continue;
        }
        if (previous == 0 || call.index != previous + 1) run_began = call.index;
        previous = call.index;
        const auto [at, is_new] = first_seen.try_emplace(call.index, &call);
        if (is_new) continue;
        if (!Same(*at->second, call)) Note(call.index);
        if (KnownArguments(call) > KnownArguments(*at->second)) at->second = &call;
      }
      records_from = std::max(records_from, run_began);
    }
    return records_from;
  }

  std::optional<Bracket> BracketOf(const std::vector<const Participant*>& participants) const {
    const History& longest =
        Of(std::ranges::max(participants, {}, [&](const Participant* participant) {
          return Of(participant).arguments.block_size *
                 Of(participant).arguments.prefix_hashes.size();
        })).arguments;
    std::optional<Bracket> first;
    for (const Participant* participant : participants) {
      const auto bracket = BracketDifference(longest, Of(participant).arguments);
      if (bracket && (!first || bracket->last < first->last)) first = bracket;
    }
    return first;
  }

  void WarnOfTypes(const Pairing& pairing, const std::pair<Call, Call>& calls) {
    if (!result_.warnings.empty()) return;
    result_.warnings.push_back(Warning(
        "DTYPE_DIFFERS", absl::StrCat(Describe(calls.first), " met ", Describe(calls.second),
                                      " on ", Mention(job_.communicators[pairing.communicator]),
                                      ". The bytes are equal, so NCCL completes it.")));
  }

  const Job& job_;
  const std::vector<Pairing>& pairings_;
  std::optional<uint64_t> first_;
  std::optional<std::pair<Call, Call>> only_type_;
  Alignment result_;
};

}  // namespace

Alignment Align(const Context& context, const Pairings& pairings) {
  return Aligner(context, pairings).Run();
}

}  // namespace ncclspy
