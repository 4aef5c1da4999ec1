#include "interpose/record/gloo_works.h"

#include <algorithm>
#include <tuple>

#include "interpose/base/text.h"

namespace ncclspy::preload {

auto& GlooWorks::RowOf(const void* work) {
  return rows_[(Mix(0, reinterpret_cast<uintptr_t>(work)) >> 32) % kRows];
}

bool GlooWorks::Add(const void* work, const PendingCall* call, Entry* evicted) {
  const Locked locked(mutex_);
  const auto is_open = [](const Entry& one) { return one.slot != nullptr && !one.has_ended; };
  Entry& entry = *std::ranges::min_element(RowOf(work), {}, [&](const Entry& one) {
    return std::tuple(one.work != work, is_open(one), one.added);
  });
  *evicted = entry;
  entry = {.work = work, .added = ++count_};
  if (call != nullptr) {
    entry.communicator = call->communicator;
    entry.communicator_id = call->call.communicator;
    entry.slot_version = call->slot_version;
    entry.slot = call->slot;
  }
  return evicted->work == work || !is_open(*evicted);
}

GlooWorks::Entry GlooWorks::Find(const void* work, bool ends) {
  const Locked locked(mutex_);
  for (Entry& entry : RowOf(work)) {
    if (entry.work != work || entry.has_ended) continue;
    entry.has_ended = ends;
    return entry;
  }
  return {};
}

}  // namespace ncclspy::preload
