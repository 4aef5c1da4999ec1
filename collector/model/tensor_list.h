#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "collector/model/call.h"

namespace ncclspy {

struct Tensor {
  uint64_t count = 0;
  DataType dtype = DataType::kUnknown;

  auto operator<=>(const Tensor&) const = default;
};

// The arguments of a collective that one count cannot describe.
struct TensorList {
  uint64_t index = 0;  // Of the collective.
  // Those of a batch, or each rank's share of an uneven all-gather or reduce-scatter, which all
  // ranks must give alike. For an all-to-all, what it sends: to each rank, or else in all.
  std::vector<Tensor> tensors;
  std::vector<Tensor> received;  // Likewise, and only by an all-to-all.

  bool operator==(const TensorList&) const = default;
};

uint64_t TotalCount(const std::vector<Tensor>& tensors);

// "AllReduce [16, 32] x float32", "AlltoAll 8 x int64, receiving 6". Of a long list, only the
// tensors around `focus`.
std::string Describe(Op op, const TensorList& list, size_t focus);

}  // namespace ncclspy
