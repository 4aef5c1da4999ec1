#include "interpose/timing/site_log.h"

#include <initializer_list>

namespace ncclspy::preload {

SiteLog::Entry* SiteLog::EntryFor(const segment::SiteTimes& site, uint32_t window) {
  constexpr uint32_t kProbes = 64;
  const uint64_t key =
      segment::Mix(segment::Mix(0, uint64_t{site.communicator} << 32 | uint64_t{site.stack} << 16 |
                                       site.previous_stack),
                   static_cast<uint64_t>(site.op) << 8 | site.flags);
  Entry* chosen = nullptr;
  for (uint32_t probe = 0; probe < kProbes; ++probe) {
    Entry& entry = entries_[((key >> 32) + probe) % kEntries];
    if (entry.window != 0 && entry.key == key) return &entry;
    if (entry.window == 0 && used_ < table_.capacity) {
      entry.position = used_++;
      chosen = &entry;
      break;
    }
    const bool is_stale = entry.window != 0 && entry.window + segment::kRecentWindows <= window;
    if (is_stale && (chosen == nullptr || entry.window < chosen->window)) chosen = &entry;
  }
  if (chosen == nullptr) return nullptr;
  chosen->key = key;
  Publish(table_.records[chosen->position], site);
  return chosen;
}

segment::SiteTimes* SiteLog::Find(const segment::SiteTimes& site, uint32_t window) {
  Entry* entry = EntryFor(site, window);
  if (entry == nullptr) return nullptr;
  entry->window = window;
  segment::SiteTimes& record = table_.records[entry->position];
  Store(record.count, site.count);
  const uint32_t place = window % segment::kRecentWindows;
  if (record.windows[place] != window) {
    segment::SiteTimes renewed = record;
    renewed.windows[place] = window;
    renewed.recent[place] = {};
    Publish(record, renewed);
  }
  return &record;
}

void SiteLog::Add(segment::SiteTimes& site, uint32_t window, const segment::Totals& more) {
  for (segment::Totals* totals : {&site.run, &site.recent[window % segment::kRecentWindows]}) {
    Store(totals->launches, totals->launches + more.launches);
    Store(totals->work, totals->work + more.work);
    Store(totals->wait, totals->wait + more.wait);
  }
}

}  // namespace ncclspy::preload
