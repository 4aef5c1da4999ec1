#include "collector/analysis/match/comparison.h"
#include <vector>

namespace ncclspy {
namespace {

template <typename Value>
bool BothKnownAndDiffer(Value a, Value b, Value unknown) {
  return a != unknown && b != unknown && a != b;
}

bool MovesBytes(Op op) { return op != Op::kUnknown && op != Op::kCoalesced && !HasReduction(op); }

Difference CompareTensors(Op op, const Tensor& a, const Tensor& b) {
  if (a.count == 0 && b.count == 0) return Difference::kNone;
  if (op == Op::kCoalesced) op = Op::kUnknown;
  return Compare(Call{.count = a.count, .op = op, .dtype = a.dtype},
                 Call{.count = b.count, .op = op, .dtype = b.dtype});
}

}  // namespace

Difference Compare(const Call& a, const Call& b) {
  if (a.op == Op::kCoalesced || b.op == Op::kCoalesced) return Difference::kNone;
  const bool is_pair = IsSendOrRecv(a.op) && IsSendOrRecv(b.op);
  if (!is_pair && BothKnownAndDiffer(a.op, b.op, Op::kUnknown)) return Difference::kOperation;
  if (BothKnownAndDiffer<int>(a.form, b.form, kUnknownForm)) return Difference::kOperation;
  const bool types_differ = BothKnownAndDiffer(a.dtype, b.dtype, DataType::kUnknown);
  const bool only_type =
      types_differ && MovesBytes(a.op) && Bytes(a) == Bytes(b) && Bytes(a) != kUnknownCount;
  if (!only_type && BothKnownAndDiffer(a.count, b.count, kUnknownCount)) return Difference::kCount;
  if (!only_type && types_differ) return Difference::kType;
  if (HasReduction(a.op) && BothKnownAndDiffer(a.reduction, b.reduction, Reduction::kUnknown)) {
    return Difference::kReduction;
  }
  if (HasRoot(a.op) && BothKnownAndDiffer(a.peer, b.peer, -1)) return Difference::kRoot;
  return only_type ? Difference::kOnlyType : Difference::kNone;
}

Difference Compare(const ListedCall& a, const ListedCall& b) {
  const Difference difference = Compare(*a.call, *b.call);
  // The lists of an all-to-all need not be equal, but must fit together.
  if (difference > Difference::kOnlyType || (a.list == nullptr && b.list == nullptr) ||
      a.call->op == Op::kAllToAll || b.call->op == Op::kAllToAll) {
    return difference;
  }
  if (a.list == nullptr || b.list == nullptr) {
    const Call& plain = a.list == nullptr ? *a.call : *b.call;
    return plain.count == kUnknownCount ? difference : Difference::kCount;
  }
  const std::vector<Tensor>& ours = a.list->tensors;
  const std::vector<Tensor>& theirs = b.list->tensors;
  if (ours.size() != theirs.size()) return Difference::kCount;
  const size_t at = FirstDifferingTensor(a.call->op, ours, theirs);
  return at == ours.size() ? difference : CompareTensors(a.call->op, ours[at], theirs[at]);
}

size_t FirstDifferingTensor(Op op, std::span<const Tensor> a, std::span<const Tensor> b) {
  const auto agree = [op](const Tensor& x, const Tensor& y) {
    return CompareTensors(op, x, y) <= Difference::kOnlyType;
  };
  return std::ranges::mismatch(a, b, agree).in1 - a.begin();
}

uint64_t EndOfRun(const History& history, const Departure* run) {
  return run == &history.departures.back() ? history.exact_through : (run + 1)->call.index - 1;
}

HashComparison CompareHashes(const History& a, const History& b) {
  std::vector<uint64_t> indices;
  for (const History* history : {&a, &b}) {
    for (size_t i = 1; i <= history->prefix_hashes.size(); ++i)
      indices.push_back(i * history->block_size);
  }
  for (size_t i = 0; i < a.latest_hashes.size(); ++i) indices.push_back(a.hashed_through - i);
  std::ranges::sort(indices);
  HashComparison comparison;
  for (const uint64_t index : indices) {
    const std::optional<uint64_t> hash_a = a.HashThrough(index), hash_b = b.HashThrough(index);
    if (!hash_a || !hash_b) continue;
    if (hash_a != hash_b) return {comparison.equal_through, index};
    comparison.equal_through = index;
  }
  return comparison;
}

}  // namespace ncclspy
