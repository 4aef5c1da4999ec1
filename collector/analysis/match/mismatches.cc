#include "collector/analysis/match/mismatches.h"

#include <algorithm>
#include <map>
#include <tuple>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_cat.h"
#include "collector/analysis/match/comparison.h"
#include "collector/analysis/match/twin_calls.h"
#include "collector/model/digests.h"
#include "collector/model/wording.h"

namespace ncclspy {
namespace {

int KnownArguments(const ListedCall& listed) {
  const Call& call = *listed.call;
  return 4 * (call.op != Op::kUnknown && call.op != Op::kCoalesced) +
         2 * (call.count != kUnknownCount || listed.list != nullptr) +
         (call.dtype != DataType::kUnknown);
}

const Sequence& SequenceOfPart(const Job& job, const Participant* participant) {
  return SequenceOrEmpty(job.MembershipOf(*participant->member), participant->key);
}

// Not kept unpacked, as all the ranks of a job may be compared.
std::shared_ptr<const History> ArgumentsOf(const Job& job, const Participant* participant) {
  const std::shared_ptr<const Histories> both = SequenceOfPart(job, participant).histories.Peek();
  return {both, &both->arguments};
}

// Leaves one of each set of twins. Where histories are not whole, each rank may add to what is
// known of a difference, so those stay unless there is none.
void FoldTwins(const Job& job, CallGroup& participants) {
  const auto is_as_counted = [&](const Participant* p) {
    return SequenceOfPart(job, p).issued == p->issued.at_least;
  };
  const Sequence& first = SequenceOfPart(job, participants.front());
  if (std::ranges::all_of(participants, [&](const Participant* p) {
        return is_as_counted(p) && HaveSameArguments(SequenceOfPart(job, p), first);
      }))
    return participants.resize(1);
  absl::flat_hash_set<std::pair<uint64_t, uint64_t>> seen;
  std::erase_if(participants, [&](const Participant* p) {
    const Sequence& sequence = SequenceOfPart(job, p);
    return sequence.has_whole_histories && is_as_counted(p) &&
           !seen.emplace(sequence.issued, sequence.digests.arguments).second;
  });
}

// Compares one pairing: by exact history as far as that reaches, then by records and by hashes.
class PairingComparison {
 public:
  PairingComparison(const Job& job, const CallGroup& participants)
      : job_(job), participants_(participants) {
    if (participants.size() < 2) return;
    std::shared_ptr<const History> longest;
    for (const Participant* participant : participants) {
      if (longest != nullptr && participant->issued.at_least <= longest->exact_through) continue;
      std::shared_ptr<const History> history = ArgumentsOf(job, participant);
      if (longest == nullptr || history->exact_through > longest->exact_through) longest = history;
    }
    std::optional<uint64_t> exact_through;  // Of the histories that fall short.
    for (const Participant* participant : participants) {
      const std::shared_ptr<const History> history = ArgumentsOf(job, participant);
      Note(FirstDifference(*longest, *history, 1, first.value_or(longest->exact_through), 0,
                           [&](const Call& a, const Call& b) { return Same({&a}, {&b}); }));
      if (history->exact_through < participant->issued.at_least)
        exact_through =
            std::min(exact_through.value_or(history->exact_through), history->exact_through);
    }
    if (exact_through && (!first || *first > *exact_through)) CompareBeyond(*exact_through);
  }

  std::optional<uint64_t> first;
  std::optional<uint64_t> last;  // Set when the difference lies somewhere from `first` to this.
  uint64_t uncompared = 0;
  std::optional<std::pair<Call, Call>> only_type;

 private:
  bool Same(const ListedCall& a, const ListedCall& b) {
    const Difference difference = Compare(a, b);
    if (difference == Difference::kOnlyType && !only_type) only_type = {*a.call, *b.call};
    return difference <= Difference::kOnlyType;
  }

  void Note(std::optional<uint64_t> index) {
    if (index) first = std::min(first.value_or(*index), *index);
  }

  // Compares the participant's records beyond `after` with those seen so far. Returns the index
  // from which it has them all.
  uint64_t CompareRecords(const Participant& participant, uint64_t after) {
    uint64_t run_began = participant.issued.at_least + 1;
    uint64_t previous = 0;
    const Membership& membership = job_.MembershipOf(*participant.member);
    const bool has_lists =
        participant.key.kind == SequenceKey::kCollectives && !membership.tensor_lists.empty();
    for (const Call& call :
         job_.ProcessOf(*participant.member).calls.ForwardsOn(participant.member->membership)) {
      if (call.index <= after || !WasIssued(call) || SequenceKeyOf(call) != participant.key)
        continue;
      if (previous == 0 || call.index != previous + 1) run_began = call.index;
      previous = call.index;
      const ListedCall listed = {&call, has_lists ? TensorListAt(membership, call.index) : nullptr};
      const auto [at, is_new] = records_.try_emplace(call.index, call, listed.list);
      if (is_new) continue;
      const ListedCall seen = {&at->second.first, at->second.second};
      if (!Same(seen, listed)) Note(call.index);
      if (KnownArguments(listed) > KnownArguments(seen)) at->second = {call, listed.list};
    }
    return run_began;
  }

  void CompareBeyond(uint64_t exact_through) {
    const Participant* furthest = std::ranges::max(
        participants_, {}, [](const Participant* p) { return p->issued.at_least; });
    const uint64_t furthest_from = CompareRecords(*furthest, exact_through);
    const std::shared_ptr<const History> a = ArgumentsOf(job_, furthest);
    std::optional<HashComparison> earliest;
    for (const Participant* participant : participants_) {
      if (participant == furthest) continue;
      const uint64_t records_from =
          std::max(furthest_from, CompareRecords(*participant, exact_through));
      const std::shared_ptr<const History> b = ArgumentsOf(job_, participant);
      HashComparison hashes = CompareHashes(*a, *b);
      hashes.equal_through =
          std::max(hashes.equal_through, std::min(a->exact_through, b->exact_through));
      // Records that reach back far enough settle it, also when they find no difference.
      const uint64_t unrecorded = std::min(records_from - 1, participant->issued.at_least);
      if (unrecorded <= hashes.equal_through) continue;
      if (hashes.differ_by <= hashes.equal_through) {
        uncompared = std::max(uncompared, unrecorded - hashes.equal_through);
      } else if (!earliest || hashes.differ_by < earliest->differ_by) {
        earliest = hashes;
      }
    }
    if (!earliest || (first && *first <= earliest->equal_through + 1)) return;
    last = std::min(first.value_or(*earliest->differ_by), *earliest->differ_by);
    first = earliest->equal_through + 1;
  }

  const Job& job_;
  const CallGroup& participants_;
  // By index, the most complete one.
  absl::flat_hash_map<uint64_t, std::pair<Call, const TensorList*>> records_;
};

std::vector<CallGroup> GroupByHash(const Job& job, const Pairing& pairing, uint64_t last_index) {
  std::vector<CallGroup> groups;
  for (const Participant& participant : pairing.participants) {
    if (!participant.issued.Includes(last_index)) continue;
    // A rank joins a group only if their hashes are seen to agree. Having none at a common index
    // shows nothing.
    bool differs_from_all = true;
    const std::shared_ptr<const History> own = ArgumentsOf(job, &participant);
    const auto group = std::ranges::find_if(groups, [&](const CallGroup& other) {
      const HashComparison hashes =
          CompareHashes(SequenceOfPart(job, other.front()).arguments(), *own);
      differs_from_all &= hashes.differ_by.has_value();
      return hashes.equal_through >= last_index;
    });
    if (group != groups.end())
      group->push_back(&participant);
    else if (differs_from_all)
      groups.push_back({&participant});
  }
  return groups;
}

// Ranks whose calls are the same in all that is known of them.
struct EqualCalls {
  CallView example;
  CallGroup ranks;

  ListedCall listed() const { return {&example.call, example.list.get()}; }
};

// The best known come first.
std::vector<EqualCalls> EqualCallsAt(const Job& job, const Pairing& pairing, uint64_t index) {
  using Arguments = std::tuple<int, Op, int, uint64_t, DataType, Reduction, int,
                               std::vector<Tensor>, std::vector<Tensor>>;
  std::map<Arguments, EqualCalls> by_arguments;
  const TensorList none;
  TwinCalls calls(job);
  for (const Participant& participant : pairing.participants) {
    if (const auto view = calls.At(*participant.member, participant.key, index)) {
      const Call& call = view->call;
      const TensorList& list = view->list ? *view->list : none;
      EqualCalls& equal = by_arguments[{-KnownArguments({&call, view->list.get()}), call.op,
                                        int{call.form}, call.count, call.dtype, call.reduction,
                                        call.peer, list.tensors, list.received}];
      equal.example = *view;
      equal.ranks.push_back(&participant);
    }
  }
  std::vector<EqualCalls> all;
  all.reserve(by_arguments.size());
  for (auto& [arguments, equal] : by_arguments) all.push_back(std::move(equal));
  return all;
}

// A call with unknown arguments joins a group only when it fits no other.
std::vector<CallGroup> GroupByArguments(std::vector<EqualCalls> calls) {
  // Every rank may have a size of its own. Only the commonest calls can win a vote, so the rest are
  // compared with those and not with each other.
  constexpr size_t kMostExamples = 64;
  if (calls.size() > kMostExamples) {
    std::ranges::stable_sort(calls, std::greater<>(),
                             [](const EqualCalls& equal) { return equal.ranks.size(); });
    std::ranges::stable_sort(
        std::span(calls).first(kMostExamples), std::greater<>(),
        [](const EqualCalls& equal) { return KnownArguments(equal.listed()); });
  }
  std::vector<ListedCall> examples;
  std::vector<CallGroup> groups;
  for (EqualCalls& equal : calls) {
    const auto fits = [&](const ListedCall& example) {
      return Compare(example, equal.listed()) <= Difference::kOnlyType;
    };
    const auto fitting = std::ranges::count_if(examples, fits);
    if (fitting == 0) {
      if (examples.size() < kMostExamples) examples.push_back(equal.listed());
      groups.push_back(std::move(equal.ranks));
    } else if (fitting == 1) {
      CallGroup& joined = groups[std::ranges::find_if(examples, fits) - examples.begin()];
      joined.insert(joined.end(), equal.ranks.begin(), equal.ranks.end());
    }
  }
  return groups;
}

}  // namespace

Comparison CompareArguments(const Job& job, const Pairings& pairings, Notes& notes) {
  Comparison result;
  std::map<int, uint64_t> uncompared;  // By communicator.
  bool warned = false;
  for (int i = 0; i < std::ssize(pairings.pairings); ++i) {
    const Pairing& pairing = pairings.pairings[i];
    if (!pairing.can_be_compared()) continue;
    CallGroup participants;
    for (const Participant& participant : pairing.participants) {
      const Membership& membership = job.MembershipOf(*participant.member);
      result.is_complete &= participant.issued.is_exact;
      // Unseen graph launches leave a rank's indices behind those of a rank that did not capture.
      if (participant.issued.Includes(1) && SequenceOf(membership, participant.key) != nullptr &&
          !membership.unseen_graph_launches)
        participants.push_back(&participant);
    }
    if (participants.size() < 2) continue;
    FoldTwins(job, participants);
    const PairingComparison found(job, participants);
    std::optional<SplitConflict> splits = FindSplitConflict(job, pairing);
    if (splits && (!found.first || splits->index < *found.first)) {
      result.mismatches.push_back({i, splits->index, std::nullopt, std::move(splits)});
    } else if (found.first) {
      result.mismatches.push_back({i, *found.first, found.last});
    }
    if (found.uncompared > 0) uncompared[pairing.communicator] += found.uncompared;
    if (found.only_type && !std::exchange(warned, true)) {
      notes.Warn(
          Code::kDtypeDiffers,
          absl::StrCat(Describe(found.only_type->first), " met ", Describe(found.only_type->second),
                       " on ", Describe(job.communicators[pairing.communicator]),
                       ". The bytes are equal, so NCCL completes it."));
    }
  }
  if (!uncompared.empty()) {
    result.is_complete = false;
    const auto& [communicator, calls] =
        *std::ranges::max_element(uncompared, {}, [](const auto& entry) { return entry.second; });
    notes.gaps.push_back(absl::StrCat(
        Counted(calls, "earlier call"), " on ", Describe(job.communicators[communicator]),
        uncompared.size() > 1 ? ", and some on " + Counted(uncompared.size() - 1, "other") + ","
                              : "",
        " could not be compared: the ranks kept no record or hash of them in common."));
  }
  return result;
}

std::vector<CallGroup> GroupsAt(const Job& job, const Pairing& pairing, const Mismatch& mismatch) {
  if (mismatch.last_index) return GroupByHash(job, pairing, *mismatch.last_index);
  std::vector<EqualCalls> calls = EqualCallsAt(job, pairing, mismatch.index);
  if (!mismatch.splits) return GroupByArguments(std::move(calls));
  std::vector<CallGroup> groups;
  groups.reserve(calls.size());
  for (EqualCalls& equal : calls) groups.push_back(std::move(equal.ranks));
  return groups;
}

}  // namespace ncclspy
