#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "collector/analysis/match/pairings.h"

// The ranks of an all-to-all may all have different sizes, but what is sent must be what is
// expected.
namespace ncclspy {

struct SplitConflict {
  enum Kind : uint8_t {
    kPairs,   // Lists show what each rank sends to each other, and what that one expects.
    kTotals,  // Single tensors show only how much a rank sends and expects in all.
    // Each rank expects as much as it sends, as with equal splits, yet their tensors differ.
    kEqualSplits,
  };
  struct Part {
    const Participant* participant = nullptr;
    int rank = -1;  // Of the communicator.
    const TensorList* list = nullptr;
  };
  struct Pair {
    Part sender;
    Part receiver;
  };

  Kind kind = kPairs;
  uint64_t index = 0;
  std::vector<Part> parts;
  std::vector<Pair> pairs;  // Those that disagree.
  // The global ranks that differ from a majority which all split one size evenly.
  std::vector<int> outliers;
};

// The first all-to-all of a pairing whose sizes do not fit together.
std::optional<SplitConflict> FindSplitConflict(const Job& job, const Pairing& pairing);

}  // namespace ncclspy
