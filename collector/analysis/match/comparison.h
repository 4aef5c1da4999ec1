#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <span>

#include "collector/model/call.h"
#include "collector/model/history.h"
#include "collector/model/tensor_list.h"

// Comparing calls, and whole runs of them.
namespace ncclspy {

// A search along two ranks' call sites gives up after this many pairs of lines that differ.
inline constexpr int kMostPairsOfLines = 64;

enum class Difference : uint8_t {
  kNone,
  kOnlyType,  // Equal bytes in an operation that just moves them, which NCCL accepts.
  kOperation,
  kCount,
  kType,
  kReduction,
  kRoot,
};

// How two calls that NCCL pairs differ. What is not known is no difference.
Difference Compare(const Call& a, const Call& b);

inline bool Agree(const Call& a, const Call& b) { return Compare(a, b) <= Difference::kOnlyType; }

// A call and its tensors, which are null where its count says it all.
struct ListedCall {
  const Call* call = nullptr;
  const TensorList* list = nullptr;
};
Difference Compare(const ListedCall& a, const ListedCall& b);

// The position of the first tensor that differs, or the length of the shorter list.
size_t FirstDifferingTensor(Op op, std::span<const Tensor> a, std::span<const Tensor> b);

// The last index of the run of predictions that holds `index`.
uint64_t EndOfRun(const History& history, const Departure* run);

// The first index i from `from` to `through` at which same(a[i], b[i + shift]) fails. The cost
// depends on the departures, not on the number of calls: two periodic stretches that agree for the
// sum of their periods agree to their end.
template <typename Same>
std::optional<uint64_t> FirstDifference(const History& a, const History& b, uint64_t from,
                                        uint64_t through, int64_t shift, Same same) {
  through = std::min({through, a.exact_through, b.exact_through + (shift < 0 ? -shift : 0)});
  if (shift > 0)
    through = std::min(through, b.exact_through - std::min<uint64_t>(shift, b.exact_through));
  for (uint64_t start = from; start <= through && start != 0;) {
    const Departure* run_a = a.RunAt(start);
    const Departure* run_b = b.RunAt(start + shift);
    if (run_a == nullptr || run_b == nullptr) break;
    const uint64_t end =
        std::max(start, std::min({through, EndOfRun(a, run_a), EndOfRun(b, run_b) - shift}));
    // Equal periods over an equal past predict equal calls.
    const bool same_period = run_a->distance == run_b->distance && start - from >= run_a->distance;
    constexpr uint64_t kLongestPeriods = 1 << 20;
    const uint64_t to_check =
        same_period ? 0 : std::min(uint64_t{run_a->distance} + run_b->distance, kLongestPeriods);
    for (uint64_t i = start; i <= end && i - start <= to_check; ++i) {
      const Call* call_a = a.At(i);
      const Call* call_b = b.At(i + shift);
      if (call_a != nullptr && call_b != nullptr && !same(*call_a, *call_b)) return i;
    }
    start = end + 1;
  }
  return std::nullopt;
}

// What the hashes that both histories kept show of their calls.
struct HashComparison {
  uint64_t equal_through = 0;
  std::optional<uint64_t> differ_by;  // A call after `equal_through`, and up to this, differs.
};
HashComparison CompareHashes(const History& a, const History& b);

}  // namespace ncclspy
