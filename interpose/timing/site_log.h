#pragma once

#include <cstdint>

#include "interpose/segment/slots.h"
#include "interpose/segment_format.h"

namespace ncclspy::preload {

// The totals of each pair of successive call sites.
class SiteLog {
 public:
  void Init(Table<segment::SiteTimes> table) { table_ = table; }

  // The record that begins like `site`, with its totals for `window` ready. Once the table is full,
  // one that has not been used lately makes way. Null if there is none.
  segment::SiteTimes* Find(const segment::SiteTimes& site, uint32_t window);

  static void Add(segment::SiteTimes& site, uint32_t window, const segment::Totals& more);

 private:
  static constexpr uint32_t kEntries = 8192;

  struct Entry {
    uint64_t key;
    uint32_t position;
    uint32_t window;  // Of its last use. 0 while unused.
  };

  Entry* EntryFor(const segment::SiteTimes& site, uint32_t window);

  Table<segment::SiteTimes> table_;
  uint32_t used_;
  Entry entries_[kEntries];
};

}  // namespace ncclspy::preload
