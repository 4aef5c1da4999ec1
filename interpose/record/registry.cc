#include "interpose/record/registry.h"

#include "interpose/base/warn.h"
#include "interpose/record/lifecycle.h"

namespace ncclspy::preload {

using segment::CommState;

bool Registry::Init(const SegmentFile& file, CommunicatorPools* pools) {
  records_ = file.table<segment::Communicator>(segment::SectionKind::kCommunicators);
  pools_ = pools;
  communicators_ = MapArray<Communicator>(records_.capacity);
  return communicators_ != nullptr;
}

Communicator* Registry::Search(CommHandle handle) {
  if (handle == nullptr) return nullptr;
  for (uint32_t i = 0, used = Load(used_); i < used; ++i) {
    if (Load(communicators_[i].handle) != handle) continue;
    Store(HintFor(handle), static_cast<uint16_t>(i));
    return &communicators_[i];
  }
  return Load(awaited_count_) != 0 ? ClaimAwaited(handle) : nullptr;
}

// NCCL may store a handle from another thread long after the call, by when the job's variable may
// be gone. So the first use of an unknown handle is matched against what those variables hold.
Communicator* Registry::ClaimAwaited(CommHandle handle) {
  const Locked locked(mutex_);
  Communicator* match = nullptr;
  Communicator* any = nullptr;
  for (Communicator* one = communicators_; one != communicators_ + used_; ++one) {
    if (Load(one->handle) == handle) return one;
    if (one->awaited_at == nullptr) continue;
    any = one;
    const bool holds_it =
        one->glimpsed != nullptr ? one->glimpsed == handle : HoldsPointer(one->awaited_at, handle);
    if (holds_it && (match == nullptr || one->id > match->id)) match = one;
  }
  const bool all_are_listed =
      Load(pools_->file->process().losses[segment::kCommunicatorsDropped]) == 0;
  if (match == nullptr && awaited_count_ == 1 && all_are_listed) match = any;
  if (match != nullptr) {
    BindLocked(*match, handle);
    return match;
  }
  // The call goes uncounted, and may have been on any of those that are awaited.
  for (Communicator* one = communicators_; one != communicators_ + used_; ++one) {
    if (one->awaited_at == nullptr) continue;
    const Locked locked_communicator(one->lock);
    one->SetFlag(segment::kCountsUnreliable);
  }
  return nullptr;
}

void Registry::BindLocked(Communicator& communicator, CommHandle handle) {
  if (communicator.awaited_at != nullptr) Store(awaited_count_, awaited_count_ - 1);
  communicator.awaited_at = nullptr;
  // The address can be reused before the thread that freed it has said so.
  for (Communicator* one = communicators_; one != communicators_ + used_; ++one) {
    if (handle != nullptr && one != &communicator && Load(one->handle) == handle) {
      Store(one->handle, nullptr);
    }
  }
  Store(communicator.handle, handle);
}

void Registry::Bind(Communicator& communicator, uint32_t id, CommHandle handle) {
  const Locked locked(mutex_);
  if (communicator.id == id) BindLocked(communicator, handle);
}

Communicator* Registry::Unused() {
  for (Communicator* one = communicators_; one != communicators_ + used_; ++one) {
    if (one->id == 0) return one;
  }
  if (used_ == records_.capacity) return nullptr;
  Store(used_, used_ + 1);
  return &communicators_[used_ - 1];
}

bool Registry::RecycleOldestEnded() {
  Communicator* oldest = nullptr;
  for (Communicator* one = communicators_; one != communicators_ + used_; ++one) {
    if (one->id == 0) continue;
    const CommState state = Load(one->record->state);
    if (state != CommState::kDestroyed && state != CommState::kAborted &&
        state != CommState::kFailed) {
      continue;
    }
    if (oldest == nullptr || Load(one->record->ended) < Load(oldest->record->ended)) oldest = one;
  }
  if (oldest == nullptr) return false;
  pools_->file->CountLoss(segment::kCommunicatorsRecycled);
  BindLocked(*oldest, nullptr);
  const Locked locked(oldest->lock);
  oldest->Release(*pools_);
  return true;
}

Communicator* Registry::Add(segment::Communicator record, const Library& library, CommHandle* out) {
  const Locked locked(mutex_);
  // The job may reuse a variable once it has copied the handle out.
  for (Communicator* one = communicators_; one != communicators_ + used_; ++one) {
    if (out != nullptr && one->awaited_at == out && one->glimpsed == nullptr) one->glimpsed = *out;
  }
  while (pools_->RunningLow() && RecycleOldestEnded()) {
  }
  Communicator* added = Unused();
  if (added == nullptr && RecycleOldestEnded()) added = Unused();
  if (added == nullptr) {
    pools_->file->CountLoss(segment::kCommunicatorsDropped);
    Warn(Cause::kCommunicatorsFull,
         "more than %u communicators are open, and further ones are not recorded. Raise "
         "NCCLSPY_SEGMENT_SIZE",
         records_.capacity);
    return nullptr;
  }

  const Locked locked_communicator(added->lock);
  record.id = ++last_id_;
  Store(added->record, &records_.records[added - communicators_]);
  Publish(*added->record, record);
  Store(added->id, record.id);
  Store(added->driver, nullptr);
  Store(added->library, &library);
  added->awaited_at = out;
  if (out != nullptr) Store(awaited_count_, awaited_count_ + 1);
  return added;
}

// Only an id that is used again and again matters, so the least recently used key is forgotten.
uint64_t Registry::CountOccurrence(uint64_t key) {
  const Locked locked(mutex_);
  Occurrence* entry = occurrences_;
  for (Occurrence& one : occurrences_) {
    if (one.key == key || one.last_use < entry->last_use) entry = &one;
    if (one.key == key) break;
  }
  *entry = {key, entry->key == key ? entry->count + 1 : 1, ++occurrence_clock_};
  return entry->count;
}

void Registry::UncountOccurrence(uint64_t key) {
  const Locked locked(mutex_);
  for (Occurrence& one : occurrences_) {
    if (one.key == key && one.count != 0) --one.count;
  }
}

bool Registry::IsCreating(int size, int rank) {
  const Locked locked(mutex_);
  for (Communicator* one = communicators_; one != communicators_ + used_; ++one) {
    if (one->id == 0) continue;
    const segment::Communicator record = segment::ReadRecord(*one->record);
    if (record.ready == 0 && record.state != CommState::kFailed &&
        (record.flags & segment::kGloo) == 0 && (record.size == 0 || record.size == size) &&
        (record.rank < 0 || record.rank == rank))
      return true;
  }
  // One that found no room may be it.
  return Load(pools_->file->process().losses[segment::kCommunicatorsDropped]) != 0;
}

void Registry::MarkAllUnreliable() {
  pools_->file->CountLoss(segment::kCallsOnUnknownHandle);
  const Locked locked(mutex_);
  for (Communicator* one = communicators_; one != communicators_ + used_; ++one) {
    const Locked locked_communicator(one->lock);
    if (one->id != 0) one->SetFlag(segment::kCountsUnreliable);
  }
}

void Registry::MarkChildrenReady(uint32_t parent_id, uint64_t now) {
  const Locked locked(mutex_);
  for (Communicator* one = communicators_; one != communicators_ + used_; ++one) {
    if (one->id == 0 || Load(one->record->parent_id) != parent_id) continue;
    const Locked locked_child(one->lock);
    MarkReady(*one->record, now);
  }
}

}  // namespace ncclspy::preload
