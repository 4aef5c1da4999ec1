#include "collector/sources/segment/store_wait.h"

#include <algorithm>
#include <limits>

namespace ncclspy {
namespace {

// A shorter one is only a round trip, and a rank that polls the store is always in one.
constexpr Nanos kShortestStoreWait = 100 * kMillisecond;

}  // namespace

void AddStoreWait(const segment::Image& image, SegmentStacks& stacks, Process& process) {
  const auto is_open = [](const segment::StoreWait& wait) {
    return wait.state != segment::CallState::kAccepted;
  };
  const auto wait = std::ranges::max_element(
      image.store_waits, {}, [&](const auto& one) { return std::pair(is_open(one), one.entered); });
  if (wait == image.store_waits.end() || !is_open(*wait)) return;
  const bool failed = wait->state == segment::CallState::kFailed;
  const uint64_t end = failed            ? wait->returned
                       : process.ended() ? process.last_alive
                                         : process.sampled;
  const auto entered = static_cast<Nanos>(wait->entered);
  std::vector<Call>& calls = process.calls.Edit();
  const auto later = std::ranges::upper_bound(calls, entered, {}, &Call::entered);
  if (end < wait->entered || end - wait->entered < kShortestStoreWait ||
      process.memberships.size() >= kNoMembership ||
      std::any_of(later, calls.end(), [](const Call& call) { return !IsTeardown(call.op); }))
    return;
  const uint64_t microseconds = failed ? (end - wait->entered) / 1000 : 0;
  calls.insert(later, {.entered = entered,
                       .duration_us = static_cast<uint32_t>(
                           std::min<uint64_t>(microseconds, std::numeric_limits<uint32_t>::max())),
                       .stack = stacks.Place(wait->stack, 0),
                       .membership = static_cast<uint16_t>(process.memberships.size()),
                       .op = wait->connects != 0 ? Op::kStoreConnect : Op::kStoreWait,
                       .outcome = failed ? Outcome::kFailed : Outcome::kInCall});
  process.memberships.push_back({.id = std::string(kStoreId),
                                 .name = segment::TextOf(wait->key),
                                 .created = entered,
                                 .backend = Backend::kStore});
}

}  // namespace ncclspy
