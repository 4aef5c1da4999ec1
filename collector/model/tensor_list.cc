#include "collector/model/tensor_list.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"

namespace ncclspy {
namespace {

std::string DescribeCounts(const std::vector<Tensor>& tensors, size_t focus, bool with_types) {
  constexpr size_t kMostShown = 4;
  const size_t shown = std::min(tensors.size(), kMostShown);
  const size_t first = std::min(focus - std::min(focus, shown / 2), tensors.size() - shown);
  std::vector<std::string> parts;
  if (first > 0) parts.push_back(absl::StrCat(first, " others"));
  for (size_t i = first; i < first + shown; ++i) {
    parts.push_back(absl::StrCat(tensors[i].count));
    if (with_types) absl::StrAppend(&parts.back(), " x ", Name(tensors[i].dtype));
  }
  if (first + shown < tensors.size())
    parts.push_back(absl::StrCat(tensors.size() - first - shown, " more"));
  return parts.size() == 1 ? parts[0] : absl::StrCat("[", absl::StrJoin(parts, ", "), "]");
}

}  // namespace

uint64_t TotalCount(const std::vector<Tensor>& tensors) {
  uint64_t total = 0;
  for (const Tensor& tensor : tensors) total += tensor.count;
  return total;
}

std::string Describe(Op op, const TensorList& list, size_t focus) {
  const DataType dtype = list.tensors.empty() ? DataType::kUnknown : list.tensors[0].dtype;
  const bool types_differ =
      std::ranges::any_of(list.tensors, [&](const Tensor& t) { return t.dtype != dtype; });
  std::string text = absl::StrCat(Name(op), " ", DescribeCounts(list.tensors, focus, types_differ));
  if (!types_differ && dtype != DataType::kUnknown) absl::StrAppend(&text, " x ", Name(dtype));
  if (!list.received.empty())
    absl::StrAppend(&text, ", receiving ", DescribeCounts(list.received, focus, false));
  return text;
}

}  // namespace ncclspy
