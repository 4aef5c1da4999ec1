#pragma once

#include <cstdint>
#include <vector>

namespace ncclspy::flight_recorder {

// What one dump's entries show of one group.
struct GroupUse {
  bool has_entries = false;
  bool has_p2p = false;
  bool from_the_start = true;  // No send or receive of it is missing from the dump.
  // Up to PyTorch 2.5, a batch of sends and receives also used up a collective's number, but only
  // on the ranks that took part.
  bool numbering_is_skewed = false;
  bool is_hooked = false;
  // The hook gives one series of numbers to all backends of a group, and a dump has one backend.
  bool skips_collectives = false;
  bool skips_transfers = false;
  uint64_t transfers = 0;      // The highest number of a send or a receive.
  uint64_t collectives = 0;    // The highest collective number.
  int64_t last_counted = -1;   // Of its last entry.
  int64_t counter_offset = 0;  // Without sends and receives, a counter plus this is a number.
};

struct Coverage {
  bool shows_latest = false;      // Finished entries were not left out.
  bool shows_everything = false;  // Nor has the ring wrapped.
  bool guessed_a_batch = false;   // Unfinished sends and receives may or may not be one batch.
  std::vector<GroupUse> groups;
};

}  // namespace ncclspy::flight_recorder
