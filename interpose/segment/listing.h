// Finds the files in a segment folder that the preload provably made on this host.
#pragma once

#include <climits>
#include <cstddef>
#include <cstdint>

#include "interpose/segment/folder.h"
#include "interpose/segment_format.h"

namespace ncclspy::preload {

// A rank of a communicator, or of a launcher's job. `key` is 0 for none.
struct RankIn {
  uint64_t key;
  int32_t rank;
};

struct ListedSegment {
  static constexpr size_t kCommunicators = 8;

  char name[NAME_MAX + 1];
  uint64_t bytes;
  int64_t started;  // Unix time, since a folder on disk outlives a boot.
  int64_t last_alive;
  bool alive;
  bool failed;
  bool abandoned;  // Its process died while making it.
  RankIn launcher;
  RankIn communicators[kCommunicators];  // Its first ones.
};

// A process that is yet to make its segment.
ListedSegment ListingOf(const segment::Process& self);

// A file is listed if it is this user's, holds a segment's header, and has the very name that its
// content gives. So a user's copy of a segment is not. Returns how many of `most` it filled.
size_t ListSegments(const Folder& folder, const segment::Process& self, ListedSegment* listed,
                    size_t most);

}  // namespace ncclspy::preload
