#include "collector/analysis/blame/splits.h"

#include <algorithm>
#include <set>

#include "absl/strings/str_cat.h"
#include "collector/model/wording.h"

namespace ncclspy {
namespace {

int RankOfPart(const SplitConflict::Part& part) { return part.participant->member->rank; }

// The rank that is in every pair that disagrees, with itself or with several others.
std::vector<int> RankInEveryPair(const std::vector<SplitConflict::Pair>& pairs) {
  for (const int rank : {RankOfPart(pairs.front().sender), RankOfPart(pairs.front().receiver)}) {
    std::set<int> peers;
    const bool is_in_all = std::ranges::all_of(pairs, [&](const SplitConflict::Pair& pair) {
      const int sender = RankOfPart(pair.sender), receiver = RankOfPart(pair.receiver);
      peers.insert(sender == rank ? receiver : sender);
      return sender == rank || receiver == rank;
    });
    if (is_in_all && (peers.size() > 1 || peers.contains(rank))) return {rank};
  }
  return {};
}

}  // namespace

std::string Describe(const SplitConflict& conflict) {
  if (conflict.kind == SplitConflict::kEqualSplits) {
    return "The tensors differ in size, which equal splits do not allow. The splits themselves are "
           "not recorded.";
  }
  if (conflict.kind == SplitConflict::kTotals) {
    uint64_t sent = 0, expected = 0;
    for (const SplitConflict::Part& part : conflict.parts) {
      sent += TotalCount(part.list->tensors);
      expected += TotalCount(part.list->received);
    }
    return absl::StrCat("Together the ranks send ", Counted(sent, "element"), " and expect ",
                        expected, ".");
  }
  const auto& [sender, receiver] = conflict.pairs.front();
  return absl::StrCat(
      "Rank ", RankOfPart(sender), " sends ",
      Counted(sender.list->tensors[receiver.rank].count, "element"), " to rank ",
      RankOfPart(receiver), ", which expects ", receiver.list->received[sender.rank].count,
      conflict.pairs.size() > 1 ? absl::StrCat("; ", conflict.pairs.size(), " pairs disagree.")
                                : ".");
}

std::vector<int> RanksWithWrongSplits(const SplitConflict& conflict) {
  if (conflict.kind == SplitConflict::kPairs) {
    if (std::vector<int> common = RankInEveryPair(conflict.pairs); !common.empty()) return common;
  }
  // Two ranks may mean to swap more than the rest do, and then only one of them is wrong.
  const bool is_clear =
      conflict.kind == SplitConflict::kEqualSplits || conflict.outliers.size() == 1;
  return is_clear ? conflict.outliers : std::vector<int>();
}

}  // namespace ncclspy
