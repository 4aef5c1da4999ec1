#pragma once

#include <cstdint>
#include <optional>
#include <tuple>

#include "absl/container/flat_hash_map.h"
#include "collector/model/queries.h"

namespace ncclspy {

// CallAt, for a loop over a communicator's members. A call that lies far back has to be unpacked,
// so beyond the first 256 of a set of twins it is taken from one of those, and has no time.
class TwinCalls {
 public:
  explicit TwinCalls(const Job& job) : job_(job) {}

  std::optional<CallView> At(const Member& member, SequenceKey key, uint64_t index);

 private:
  struct Twins {
    size_t read = 0;
    std::optional<CallView> call;
  };

  const Job& job_;
  // By the index, both digests, and whether the call is known to have finished.
  absl::flat_hash_map<std::tuple<uint64_t, uint64_t, uint64_t, bool>, Twins> twins_;
};

}  // namespace ncclspy
