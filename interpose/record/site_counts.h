#pragma once

#include <cstdint>

#include "interpose/segment/slots.h"
#include "interpose/segment_format.h"

namespace ncclspy::preload {

// The SiteCounts section. A communicator takes a whole cache line of it at a time, since every call
// writes a count, and threads on different communicators would fight over a line that they shared.
class SiteCountPool {
 public:
  // What one communicator has taken. Empty when zeroed.
  struct Share {
    Chain lines;
    uint32_t unused;  // Slots at the end of the newest line.
  };

  [[nodiscard]] bool Init(Table<segment::SiteCount> table) {
    slots_ = table.records;
    return lines_.Init(table.capacity / kPerLine);
  }

  const Pool& lines() const { return lines_; }

  // Null when there is no room.
  segment::SiteCount* Add(Share& share, const segment::SiteCount& record) {
    if (share.unused == 0) {
      if (lines_.Take(share.lines) == Pool::kNone) return nullptr;
      share.unused = kPerLine;
    }
    segment::SiteCount* slot = &slots_[(Pool::First(share.lines) + 1) * kPerLine - share.unused--];
    Publish(*slot, record);
    return slot;
  }

  void RemoveAll(Share& share) {
    lines_.ReleaseIf(share.lines, [&](uint32_t line) {
      for (uint32_t i = 0; i < kPerLine; ++i) Retire(slots_[line * kPerLine + i]);
      return true;
    });
    share = {};
  }

 private:
  static constexpr uint32_t kPerLine = 64 / sizeof(segment::SiteCount);

  segment::SiteCount* slots_;
  Pool lines_;
};

}  // namespace ncclspy::preload
