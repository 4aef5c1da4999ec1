#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "collector/model/call.h"

namespace ncclspy {

// A call that broke the pattern. Each later call, up to the next departure, repeats the call
// `distance` before it.
struct Departure {
  Call call;
  uint32_t distance = 1;  // From 1 to call.index.

  bool operator==(const Departure&) const = default;
};

// One aspect (the arguments, or the call sites) of every call in a Sequence since the job began.
struct History {
  std::vector<Departure> departures;  // By ascending index; the first has index 1.
  uint64_t exact_through = 0;         // The departures describe calls 1 to this.
  // prefix_hashes[i] covers calls 1 to (i + 1) * block_size, which is a power of two. Readers may
  // leave them out where the departures describe every call.
  uint64_t block_size = 0;
  std::vector<uint64_t> prefix_hashes;

  // The same hashes for the latest calls, of which the last covers calls 1 to `hashed_through`.
  std::vector<uint64_t> latest_hashes;
  uint64_t hashed_through = 0;

  // The hash of calls 1 to `index`, where it was kept.
  std::optional<uint64_t> HashThrough(uint64_t index) const;
  // The departure that call `index` repeats, or null where the history does not say.
  const Call* At(uint64_t index) const;

  // The last departure at or before `index`, or null.
  const Departure* RunAt(uint64_t index) const;

  bool operator==(const History&) const = default;
};

struct Histories {
  History arguments;
  History sites;

  bool operator==(const Histories&) const = default;
};

}  // namespace ncclspy
