#include "collector/analysis/match/comparison.h"

namespace ncclspy {
namespace {

template <typename Value>
bool BothKnownAndDiffer(Value a, Value b, Value unknown) {
  return a != unknown && b != unknown && a != b;
}

bool MovesBytes(Op op) { return op != Op::kUnknown && op != Op::kCoalesced && !HasReduction(op); }

}  // namespace

Difference Compare(const Call& a, const Call& b) {
  if (a.op == Op::kCoalesced || b.op == Op::kCoalesced) return Difference::kNone;
  const bool is_pair = IsSendOrRecv(a.op) && IsSendOrRecv(b.op);
  if (!is_pair && BothKnownAndDiffer(a.op, b.op, Op::kUnknown)) return Difference::kOperation;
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

uint64_t EndOfRun(const History& history, const Departure* run) {
  return run == &history.departures.back() ? history.exact_through : (run + 1)->call.index - 1;
}

std::optional<Bracket> BracketDifference(const History& a, const History& b) {
  const uint64_t block = std::max(a.block_size, b.block_size);
  if (a.block_size == 0 || b.block_size == 0 || block % a.block_size || block % b.block_size) {
    return std::nullopt;
  }
  const uint64_t step_a = block / a.block_size;
  const uint64_t step_b = block / b.block_size;
  const uint64_t blocks =
      std::min(a.prefix_hashes.size() / step_a, b.prefix_hashes.size() / step_b);
  for (uint64_t n = 1; n <= blocks; ++n) {
    if (a.prefix_hashes[n * step_a - 1] != b.prefix_hashes[n * step_b - 1]) {
      return Bracket{(n - 1) * block + 1, n * block};
    }
  }
  return std::nullopt;
}

}  // namespace ncclspy
