#include "collector/analysis/match/all_to_all.h"

#include <algorithm>
#include <map>

#include "collector/model/wording.h"

namespace ncclspy {
namespace {

using SplitParts = std::vector<SplitConflict::Part>;

std::map<uint64_t, SplitParts> AllToAllsByIndex(const Job& job, const Pairing& pairing) {
  std::map<uint64_t, SplitParts> exchanges;
  for (const Participant& participant : pairing.participants) {
    const Membership& membership = job.MembershipOf(*participant.member);
    for (const TensorList& list : membership.tensor_lists) {
      if (!list.received.empty())
        exchanges[list.index].push_back({&participant, membership.rank, &list});
    }
  }
  return exchanges;
}

std::vector<SplitConflict::Pair> DisagreeingPairs(SplitParts parts, int size) {
  std::erase_if(parts, [&](const SplitConflict::Part& part) {
    return part.rank < 0 || part.rank >= size || std::ssize(part.list->tensors) != size ||
           std::ssize(part.list->received) != size;
  });
  std::vector<SplitConflict::Pair> pairs;
  for (const SplitConflict::Part& sender : parts) {
    for (const SplitConflict::Part& receiver : parts) {
      if (sender.list->tensors[receiver.rank].count != receiver.list->received[sender.rank].count)
        pairs.push_back({sender, receiver});
    }
  }
  return pairs;
}

// How much the rank sends, if equal splits would give its tensors.
std::optional<uint64_t> EvenTotal(const SplitConflict::Part& part, int size) {
  const TensorList& list = *part.list;
  const auto is_like_first = [&](const Tensor& t) { return t.count == list.tensors[0].count; };
  const uint64_t total = TotalCount(list.tensors);
  const bool is_even = list.tensors.size() == list.received.size() && total % size == 0 &&
                       std::ranges::all_of(list.tensors, is_like_first) &&
                       std::ranges::all_of(list.received, is_like_first);
  return is_even ? std::optional(total) : std::nullopt;
}

// How many ranks have each even total.
std::map<uint64_t, int> CountEvenTotals(const SplitParts& parts, int size) {
  std::map<uint64_t, int> ranks;
  for (const SplitConflict::Part& part : parts) {
    if (const auto total = EvenTotal(part, size)) ++ranks[*total];
  }
  return ranks;
}

std::vector<int> OutliersAmong(const SplitParts& parts, int size) {
  std::vector<int> outliers;
  for (const auto& [total, ranks] : CountEvenTotals(parts, size)) {
    if (2 * ranks <= size) continue;
    for (const SplitConflict::Part& part : parts) {
      if (EvenTotal(part, size) != total) outliers.push_back(part.participant->member->rank);
    }
  }
  return Ascending(std::move(outliers));
}

bool TotalsAgree(const SplitParts& parts) {
  uint64_t balance = 0;
  for (const SplitConflict::Part& part : parts)
    balance += TotalCount(part.list->tensors) - TotalCount(part.list->received);
  return balance == 0;
}

bool IsPendingSomewhere(const Job& job, const SplitParts& parts, uint64_t index) {
  return std::ranges::any_of(parts, [&](const SplitConflict::Part& part) {
    const Participant& participant = *part.participant;
    if (participant.completed >= index) return false;
    const Call* call = FindRecord(job, *participant.member, participant.key, index);
    return call != nullptr && IsPending(call->progress);
  });
}

}  // namespace

std::optional<SplitConflict> FindSplitConflict(const Job& job, const Pairing& pairing) {
  const int size = job.communicators[pairing.communicator].size;
  if (pairing.kind != SequenceKey::kCollectives || size < 2) return std::nullopt;
  bool had_even = false, had_uneven = false;
  for (const auto& [index, parts] : AllToAllsByIndex(job, pairing)) {
    const auto conflict = [&, &index = index, &parts = parts](SplitConflict::Kind kind) {
      // Where splits have varied, a rank that differs from the rest is nothing odd.
      return SplitConflict{kind, index, parts, DisagreeingPairs(parts, size),
                           had_uneven ? std::vector<int>() : OutliersAmong(parts, size)};
    };
    if (!DisagreeingPairs(parts, size).empty()) return conflict(SplitConflict::kPairs);
    if (std::ssize(parts) != size) continue;
    // Totals are weak evidence, so they only explain a call that has not finished.
    if (!TotalsAgree(parts) && IsPendingSomewhere(job, parts, index))
      return conflict(SplitConflict::kTotals);
    const std::map<uint64_t, int> totals = CountEvenTotals(parts, size);
    int even_ranks = 0;
    for (const auto& [total, ranks] : totals) even_ranks += ranks;
    const bool is_even = even_ranks == size && totals.size() == 1;
    // Unequal splits can give such sizes too, if each pair of ranks swaps equal amounts.
    if (even_ranks == size && !is_even && !had_uneven &&
        (had_even || !OutliersAmong(parts, size).empty()) &&
        IsPendingSomewhere(job, parts, index)) {
      return conflict(SplitConflict::kEqualSplits);
    }
    (is_even ? had_even : had_uneven) = true;
  }
  return std::nullopt;
}

}  // namespace ncclspy
