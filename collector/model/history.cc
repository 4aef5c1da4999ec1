#include "collector/model/history.h"

#include <algorithm>

namespace ncclspy {

const Departure* History::RunAt(uint64_t index) const {
  const auto after = std::ranges::upper_bound(departures, index, {},
                                              [](const Departure& d) { return d.call.index; });
  return after == departures.begin() ? nullptr : &*(after - 1);
}

std::optional<uint64_t> History::HashThrough(uint64_t index) const {
  if (index <= hashed_through && hashed_through - index < latest_hashes.size())
    return latest_hashes[latest_hashes.size() - 1 - (hashed_through - index)];
  if (block_size == 0 || index == 0 || index % block_size != 0 ||
      index / block_size > prefix_hashes.size())
    return std::nullopt;
  return prefix_hashes[index / block_size - 1];
}

const Call* History::At(uint64_t index) const {
  if (index > exact_through) return nullptr;
  while (const Departure* run = RunAt(index)) {
    const uint64_t start = run->call.index;
    if (index == start) return &run->call;
    if (run->distance == 0 || run->distance > start) return nullptr;
    // Step back whole periods, to the period that ends at the departure.
    index = start - run->distance + 1 + (index - start - 1) % run->distance;
  }
  return nullptr;
}

}  // namespace ncclspy
