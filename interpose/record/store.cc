#include "interpose/record/store.h"

#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>

#include "interpose/base/clock.h"
#include "interpose/record/recorder.h"

namespace ncclspy::preload {
namespace {

constexpr uint32_t kMostStores = 1024;
// A wait that is taken up again within this of its timeout is the same wait.
constexpr uint64_t kLongestRetryPause = kSecond;

struct KnownStore {
  const void* object;  // Vouches for the rest.
  uint64_t identity;
  char address[sizeof(segment::Rendezvous::address)];
};
// Never removed: a later store at the same place takes the entry over.
KnownStore known_stores[kMostStores];
uint32_t known_store_count = 0;

KnownStore* FindStore(const void* store) {
  for (uint32_t i = 0; i < std::min(Load(known_store_count), kMostStores); ++i) {
    if (Load(known_stores[i].object) == store) return &known_stores[i];
  }
  return nullptr;
}

void RememberStore(const void* store, uint64_t identity, const char* address) {
  KnownStore* known = FindStore(store);
  if (known == nullptr && Load(known_store_count) < kMostStores) {
    const uint32_t place = AtomicAdd(known_store_count, 1) - 1;
    if (place < kMostStores) known = &known_stores[place];
  }
  if (known == nullptr) return;
  known->identity = identity;
  CopyText(known->address, address);
  Store(known->object, store);
}

void NoteRendezvous(Recorder& recorder, const char* address, long rank, long size) {
  segment::Rendezvous& rendezvous = recorder.file.process().rendezvous;
  if (__atomic_exchange_n(&recorder.has_met_peers, true, __ATOMIC_ACQ_REL)) return;
  rendezvous.rank = static_cast<int32_t>(rank);
  rendezvous.size = static_cast<int32_t>(size);
  CopyText(rendezvous.address, address);
  Store(rendezvous.reached, Now());
}

// Starts recording if init_process_group is opening the store. Ranks that torch.multiprocessing
// starts have their number in no variable, so it is read from the caller's arguments.
void StartAtRendezvous(const char* address, long port) {
  enum { kHost, kPort, kRank, kSize };
  long arguments[] = {0, 0, -1, 0};
  if (!ReadCallerArguments("torch/distributed/rendezvous.py", "_create_c10d_store", arguments))
    return;
  const ThreadState* thread = ThreadState::Get(kTorchLibrary, true);
  if (thread == nullptr) return;
  const bool are_as_expected = arguments[kPort] == port && arguments[kRank] < arguments[kSize];
  NoteRendezvous(*thread->recorder, address, are_as_expected ? arguments[kRank] : -1,
                 are_as_expected ? arguments[kSize] : 0);
}

segment::StoreWait& WaitSlotOf(ThreadState& thread) {
  return thread.recorder->store_waits[Pool::First(thread.store_wait_slot)];
}

OpenCall EnterWait(ThreadState* thread, const FrameState& caller, const char* key, bool connects) {
  if (thread == nullptr) return {};
  Recorder& recorder = *thread->recorder;
  const CallSite site = thread->sites.Find(caller, recorder.stacks, Load(*thread->backward_stack));
  segment::StoreWait wait = {.connects = connects, .stack = site.stack, .entered = Now()};
  CopyText(wait.key, key);
  if (thread->store_wait_slot.size == 0) {
    if (recorder.store_waits.Add(thread->store_wait_slot, wait) != nullptr) return {thread};
    recorder.file.CountLoss(segment::kStoreWaitsDropped);
    return {};
  }
  segment::StoreWait& last = WaitSlotOf(*thread);
  if (last.state == segment::CallState::kFailed && last.stack == wait.stack &&
      wait.entered - last.returned < kLongestRetryPause && std::strcmp(last.key, wait.key) == 0)
    wait.entered = last.entered;
  Publish(last, wait);
  return {thread};
}

}  // namespace

OpenCall EnterConnection(const FrameState& caller, const void* store, const char* host,
                         uint16_t port) {
  char address[sizeof(KnownStore::address)];
  std::snprintf(address, sizeof(address), "%.100s:%u", host, port);
  RememberStore(store, port, address);  // Ranks may know the host by different names.
  StartAtRendezvous(address, port);
  return EnterWait(ThreadState::Current(), caller, address, true);
}

void NoteFileStore(const void* store, const char* path) {
  RememberStore(store, HashText(BaseName(path)), path);
  StartAtRendezvous(path, -1);
}

OpenCall EnterKeyWait(const FrameState& caller, const char* key) {
  const bool is_of_nccl_group = std::strstr(key, "//cuda/") != nullptr;
  const bool counts = is_of_nccl_group || ThreadState::Current() != nullptr ||
                      (Recorder::Current() != nullptr && syscall(SYS_gettid) == getpid());
  return counts ? EnterWait(ThreadState::Get(kTorchLibrary, true), caller, key, false) : OpenCall{};
}

void LeaveStoreWait(OpenCall open, bool returned) {
  if (!open) return;
  segment::StoreWait& wait = WaitSlotOf(*open.thread);
  Store(wait.returned, Now());
  Store(wait.state, returned ? segment::CallState::kAccepted : segment::CallState::kFailed);
}

uint64_t MeetAtStore(Recorder& recorder, const void* store) {
  const KnownStore* known = FindStore(store);
  if (known == nullptr) {
    if (Load(known_store_count) >= kMostStores) recorder.file.CountLoss(segment::kStoresDropped);
    return 0;
  }
  NoteRendezvous(recorder, known->address, -1, 0);
  return known->identity;
}

}  // namespace ncclspy::preload
