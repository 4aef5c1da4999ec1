#include "interpose/record/link_table.h"

#include <algorithm>

#include "interpose/base/clock.h"
#include "interpose/base/host_state.h"
#include "interpose/base/text.h"
#include "interpose/base/warn.h"
#include "interpose/segment/layout.h"

namespace ncclspy::preload {
namespace {

constexpr int kTransportShift = 53;

// Never 0, as a pattern is not.
uint64_t KeyOfLink(uint32_t transport, const LinkTable::End& end) {
  constexpr uint64_t kRankMask = (1 << 20) - 1;
  static_assert(kMostTransports <= 1 << 11);
  return uint64_t{transport} << kTransportShift | (end.rank & kRankMask) << 33 |
         (end.peer & kRankMask) << 13 | uint64_t{end.channel} << 5 |
         static_cast<uint64_t>(end.role) << 3 | static_cast<uint64_t>(end.pattern);
}

}  // namespace

bool LinkTable::Init(const SegmentFile& file) {
  file_ = &file;
  const auto transports = file.table<segment::Transport>(segment::SectionKind::kTransports);
  const auto links = file.table<segment::Link>(segment::SectionKind::kLinks);
  if (links.capacity == 0) return true;
  owners_ = MapArray<Owner>(transports.capacity);
  entries_ = MapArray<Entry>(links.capacity);
  buckets_ = MapArray<uint32_t>(kBuckets);
  launch_times_ = MapArray<uint64_t>(kLaunchTimes);
  return launch_times_ != nullptr && owners_ != nullptr && entries_ != nullptr &&
         buckets_ != nullptr && links_.Init(links) && transports_.Init(transports);
}

uint32_t LinkTable::AddTransport(const ProfiledCommunicator& communicator,
                                 uint32_t unhooked_communicator) {
  const Locked locked(mutex_);
  if (transports_.available() == 0) RecycleOldestReleased();
  Chain slot = {};
  if (transports_.Add(slot, {.id = AtomicAdd(last_id_, 1),
                             .hash = communicator.hash,
                             .size = communicator.size,
                             .rank = communicator.rank,
                             .nodes = communicator.nodes,
                             .unhooked_communicator = unhooked_communicator,
                             .created = Now()}) == nullptr) {
    file_->CountLoss(segment::kLinksDropped);
    return kNone;
  }
  owners_[Pool::First(slot)].slot = slot;
  Store(owners_[Pool::First(slot)].running_kernels, 0);
  return Pool::First(slot);
}

void LinkTable::EndLocked(uint32_t transport) {
  if (transports_[transport].ended != 0) return;
  Store(transports_[transport].ended, Now());
  for (uint32_t at = Pool::First(owners_[transport].links); at != kNone; at = links_.Next(at))
    Store(links_[at].ended, 1);
}

void LinkTable::ReleaseTransport(uint32_t transport) {
  const Locked locked(mutex_);
  EndLocked(transport);
  owners_[transport].is_released = true;
}

void LinkTable::EndTransportOf(const segment::Communicator& communicator) {
  const Locked locked(mutex_);
  for (uint32_t i = 0; i < transports_.capacity(); ++i) {
    if (owners_[i].slot.size != 0 && MayBeSame(communicator, transports_[i])) EndLocked(i);
  }
}

// An aborted communicator's counts show why it hung, so they stay until their room is needed.
bool LinkTable::RecycleOldestReleased() {
  uint32_t oldest = kNone;
  for (uint32_t i = 0; i < transports_.capacity(); ++i) {
    if (owners_[i].is_released &&
        (oldest == kNone || transports_[i].ended < transports_[oldest].ended))
      oldest = i;
  }
  if (oldest == kNone) return false;
  Owner& owner = owners_[oldest];
  transports_.RemoveAll(owner.slot);
  for (uint32_t at = Pool::First(owner.links); at != kNone; at = links_.Next(at)) {
    uint32_t* before = &BucketOf(entries_[at].key);
    while (*before != at + 1) before = &entries_[*before - 1].next;
    Store(*before, entries_[at].next);
    Store(entries_[at].key, 0);
  }
  links_.RemoveAll(owner.links);
  owner.is_released = false;
  return true;
}

LinkTable::Owner& LinkTable::OwnerOf(uint32_t link) {
  return owners_[Load(entries_[link].key) >> kTransportShift];
}

void LinkTable::NoteKernelStart(uint32_t kernel, uint32_t launches, uint64_t operation) {
  AtomicAdd(OwnerOf(kernel).running_kernels, 1);
  Store(reached_, std::max(Load(reached_), Load(LaunchTime(launches, operation))));
}

GpuPosition LinkTable::Position() const {
  GpuPosition position = {.reached = Load(reached_)};
  const auto transports = file_->table<segment::Transport>(segment::SectionKind::kTransports);
  for (uint32_t i = 0; i < std::min(transports.capacity, Load(last_id_)); ++i) {
    position.is_communicating |=
        Load(transports.records[i].ended) == 0 && Load(owners_[i].running_kernels) > 0;
  }
  return position;
}

uint32_t& LinkTable::BucketOf(uint64_t key) {
  return buckets_[(Mix(Mix(0, key), 0) >> 32) % kBuckets];
}

// It can miss while another thread recycles, so a miss is tried again under the lock.
uint32_t LinkTable::Search(uint64_t key) {
  for (uint32_t at = Load(BucketOf(key)); at != 0; at = Load(entries_[at - 1].next)) {
    if (Load(entries_[at - 1].key) == key) return at - 1;
  }
  return kNone;
}

uint32_t LinkTable::Find(uint32_t transport, const End& end) {
  const uint64_t key = KeyOfLink(transport, end);
  const uint32_t found = Search(key);
  return found != kNone ? found : Add(transport, end, key);
}

uint32_t LinkTable::Add(uint32_t transport, const End& end, uint64_t key) {
  const KeepHostState keep;
  const Locked locked(mutex_);
  if (const uint32_t found = Search(key); found != kNone) return found;
  segment::Transport& owner = transports_[transport];
  if (owner.ended != 0) return kNone;
  // A link that began to count late would never agree with its other end.
  while (owner.incomplete == 0 && links_.available() == 0 && RecycleOldestReleased()) {
  }
  if (owner.incomplete != 0 || links_.available() == 0) {
    Store(owner.incomplete, 1);
    file_->CountLoss(segment::kLinksDropped);
    Warn(Cause::kLinksFull,
         "more than %u network links and channels are in use, and further ones are not counted%s",
         links_.capacity(), links_.capacity() < kMostLinks ? ". Raise NCCLSPY_SEGMENT_SIZE" : "");
    return kNone;
  }
  const uint32_t added =
      links_.PositionOf(*links_.Add(owners_[transport].links, {.transport = owner.id,
                                                               .rank = end.rank,
                                                               .peer = end.peer,
                                                               .channel = end.channel,
                                                               .role = end.role,
                                                               .pattern = end.pattern}));
  Store(entries_[added].key, key);
  Store(entries_[added].next, BucketOf(key));
  Store(BucketOf(key), added + 1);
  return added;
}

}  // namespace ncclspy::preload
