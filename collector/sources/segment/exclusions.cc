#include "collector/sources/segment/exclusions.h"

#include <algorithm>
#include <numeric>

#include "absl/container/flat_hash_map.h"
#include "collector/sources/normalise.h"
#include "interpose/segment_format.h"

namespace ncclspy {

std::vector<int> ExcludedRanks(uint64_t hash, int parent_size) {
  absl::flat_hash_map<uint64_t, int> rank_by_hash;
  absl::flat_hash_map<uint64_t, int> rank_by_sum_before;
  uint64_t sum = 0;
  for (int rank = 0; rank < std::min(parent_size, kMostRanks); ++rank) {
    const uint64_t own = segment::HashExcluded(rank);
    rank_by_sum_before[sum] = rank;
    sum += own;
    if (const auto first = rank_by_sum_before.find(sum - hash); first != rank_by_sum_before.end()) {
      std::vector<int> run(rank - first->second + 1);
      std::iota(run.begin(), run.end(), first->second);
      return run;
    }
    if (const auto other = rank_by_hash.find(hash - own); other != rank_by_hash.end())
      return {other->second, rank};
    rank_by_hash[own] = rank;
  }
  return {};
}

}  // namespace ncclspy
