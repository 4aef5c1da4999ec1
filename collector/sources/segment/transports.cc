#include "collector/sources/segment/transports.h"

#include <algorithm>
#include <map>

#include "absl/strings/str_cat.h"

namespace ncclspy {
namespace {

// The counts were copied after the heartbeat, so any that agree with their sum stood still up to
// it. But after a suspension the heartbeat runs again before the links have been dated anew.
uint64_t WatchedUntil(const segment::Process& process, const segment::Transport& transport) {
  const bool is_current = process.heartbeat <= process.links_checked + segment::kLongestLinkCheck;
  const uint64_t until = is_current ? process.heartbeat : process.links_checked;
  return transport.ended != 0 ? std::min(until, transport.ended) : until;
}

void AddLink(const segment::Link& link, Transport& transport) {
  const Nanos moved = link.checked == CheckSum(link)
                          ? std::min(static_cast<Nanos>(link.moved), transport.watched_until)
                          : transport.watched_until;
  const auto pattern = static_cast<Pattern>(static_cast<int>(link.pattern) - 1);
  const auto& counts = link.counts;
  switch (link.role) {
    case segment::LinkRole::kSend:
    case segment::LinkRole::kReceive:
      (link.role == segment::LinkRole::kSend ? transport.sends : transport.receives)
          .push_back({link.rank, link.peer, link.channel, pattern, counts[0], counts[1], counts[2],
                      counts[3], link.operation, moved, static_cast<Nanos>(link.in_flight)});
      break;
    case segment::LinkRole::kKernel:
      transport.kernels.push_back(
          {link.channel, pattern, counts[0], counts[3], link.operation, moved});
      break;
    case segment::LinkRole::kLaunch:
      (IsTransfer(pattern) ? transport.launched_transfers : transport.launched) = counts[0];
      transport.last_launch = std::max(transport.last_launch, moved);
      break;
  }
}

// Of several that were made at once with one size and rank, the oldest that is left. The analysis
// notices a wrong guess, since the members' hashes then differ.
uint16_t MembershipOfTransport(const segment::Image& image, const segment::Transport& transport,
                               absl::FunctionRef<uint16_t(uint32_t)> membership_of,
                               const Process& process) {
  if (transport.unhooked_communicator != 0) return membership_of(transport.unhooked_communicator);
  uint16_t oldest = kNoMembership;
  for (const segment::Communicator& communicator : image.communicators) {
    if (!MayBeSame(communicator, transport)) continue;
    const uint16_t membership = membership_of(communicator.id);
    if (membership < oldest && !process.memberships[membership].transport) oldest = membership;
  }
  return oldest;
}

void NoteUnhooked(uint16_t membership, bool is_cut_short, Process& process) {
  constexpr char kLoss[] =
      "NCCL is linked statically or bypasses the hooks, so its calls are known only from its "
      "profiler: without reductions, streams, errors or graph launches, and without waits to "
      "create or connect a communicator";
  if (std::ranges::count(process.losses, kLoss) == 0) process.losses.emplace_back(kLoss);
  process.memberships_incomplete = true;
  if (is_cut_short) {
    process.memberships[membership].collectives.issued_is_minimum = true;
    process.memberships[membership].unseen_graph_launches = true;
  }
  for (Call& call : process.calls.Edit()) {
    if (call.membership == membership) call.stream = 0;
  }
}

// Empty if nothing is amiss.
std::string WhyNotCounted(const segment::Image& image, const Process& process) {
  if (process.nccl_version != 0 && process.nccl_version < segment::kOldestProfiledNccl)
    return "that needs NCCL 2.27 or later";
  if (image.process.profiling == segment::Profiling::kOtherProfiler)
    return "the preload cannot run beside the job's own NCCL profiler";
  if (image.process.profiling != segment::Profiling::kOn)
    return "the mask of NCCL's profiler events was changed from outside";
  const bool has_communicator = std::ranges::any_of(image.communicators, [](const auto& c) {
    return (c.flags & segment::kGloo) == 0 && c.ready != 0;
  });
  if (!has_communicator || !image.transports.empty()) return "";
  const std::string chosen = SettingOf(process, "NCCL_PROFILER_PLUGIN");
  return absl::StrCat("NCCL did not take the preload as its profiler",
                      chosen.empty() ? "" : " (NCCL_PROFILER_PLUGIN is " + chosen + ")");
}

}  // namespace

void AddTransports(const segment::Image& image, absl::FunctionRef<uint16_t(uint32_t)> membership_of,
                   Process& process) {
  if (image.process.profiling == segment::Profiling::kOff) return;
  const std::string why_not = WhyNotCounted(image, process);
  if (!why_not.empty()) process.losses.push_back("transport steps were not counted, as " + why_not);

  std::map<uint32_t, const segment::Transport*> by_age;
  for (const segment::Transport& recorded : image.transports) by_age[recorded.id] = &recorded;
  std::map<uint32_t, Transport*> by_id;
  for (const auto& [id, recorded] : by_age) {
    const uint16_t membership = MembershipOfTransport(image, *recorded, membership_of, process);
    if (membership == kNoMembership) continue;
    if (recorded->unhooked_communicator != 0) NoteUnhooked(membership, !why_not.empty(), process);
    if (!why_not.empty()) continue;
    by_id[id] = &process.memberships[membership].transport.emplace(
        Transport{.hash = recorded->hash,
                  .nodes = recorded->nodes,
                  .watched_until = static_cast<Nanos>(WatchedUntil(image.process, *recorded)),
                  .ended = static_cast<Nanos>(recorded->ended),
                  .is_incomplete = recorded->incomplete != 0});
  }
  for (const segment::Link& link : image.links) {
    if (const auto owner = by_id.find(link.transport); owner != by_id.end())
      AddLink(link, *owner->second);
  }
}

}  // namespace ncclspy
