#include "collector/analysis/match/twin_calls.h"

#include <algorithm>
#include <ranges>

namespace ncclspy {
namespace {

constexpr size_t kMostTwinsRead = 256;

// Whether the collective came before the process's latest calls, and none there is still under way.
bool LiesFarBack(const CallList& calls, int membership, uint64_t index) {
  const auto is_there = [&](const Call& call) {
    return call.index == index && call.membership == membership && IsCollective(call.op);
  };
  if (std::ranges::any_of(calls.latest() | std::views::reverse, is_there)) return false;
  const CallList::Scan first = calls.UnderWay();
  return first == std::default_sentinel || first.position() >= calls.size() - calls.latest().size();
}

}  // namespace

std::optional<CallView> TwinCalls::At(const Member& member, SequenceKey key, uint64_t index) {
  const Sequence& sequence = job_.MembershipOf(member).collectives;
  if (key.kind != SequenceKey::kCollectives || !sequence.has_whole_histories ||
      index > sequence.issued ||
      !LiesFarBack(job_.ProcessOf(member).calls, member.membership, index))
    return CallAt(job_, member, key, index);
  Twins& twins = twins_[{index, sequence.digests.arguments, sequence.digests.sites,
                         sequence.completed >= index}];
  if (++twins.read > kMostTwinsRead) return twins.call;
  std::optional<CallView> own = CallAt(job_, member, key, index);
  twins.call = own;
  if (twins.call) twins.call->call.entered = 0;
  return own;
}

}  // namespace ncclspy
