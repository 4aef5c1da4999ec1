// The job's threads only note what happened and when. The heartbeat thread does the sums, so that
// timing adds next to nothing to a call and its tables need no lock.
#pragma once

#include <bit>
#include <cstdint>

#include "interpose/base/atomic.h"
#include "interpose/base/lock.h"
#include "interpose/segment_format.h"

namespace ncclspy::preload {

struct TimingEvent {
  enum Kind : uint8_t {
    kLaunch,       // `value` is the count of its first call.
    kGraphLaunch,  // Likewise.
    kGlooLaunch,   // Likewise.
    // A wait has ended, and `value` is its length.
    kGpuWait,  // It proves that the GPU had caught up with the host.
    kGlooWait,
    kOtherWait,
    // `value` is the number, from 1.
    kBackwardPass,
    kOptimizerStep,
    kEventsLost,
  };

  uint64_t time;
  uint64_t value;
  uint32_t communicator;
  uint16_t stack;
  segment::Op op;
  Kind kind;

  bool is_launch() const { return kind <= kGlooLaunch; }
  bool runs_on_gpu() const { return kind <= kGraphLaunch; }
};

// A call that blocks for less did not wait for anything.
inline constexpr uint64_t kShortestWait = 200'000;

// From one writer to the heartbeat thread. The writer never waits, and overwrites what is unread.
class EventQueue {
 public:
  static constexpr uint32_t kCapacity = 4096;

  // The writer keeps `posted` among its own data, where that costs it no further cache line.
  void Post(const TimingEvent& event, uint64_t& posted) {
    Slot& slot = slots_[posted % kCapacity];
    __builtin_prefetch(&slots_[(posted + 2) % kCapacity], 1);
    // Joined in registers: a load of fields that were stored one by one would wait for them.
    const uint64_t rest = event.communicator | uint64_t{event.stack} << 32 |
                          uint64_t{static_cast<uint8_t>(event.op)} << 48 |
                          uint64_t{event.kind} << 56;
    __atomic_store_n(&slot.event.at[0], event.time, __ATOMIC_RELAXED);
    __atomic_store_n(&slot.event.at[1], event.value, __ATOMIC_RELAXED);
    __atomic_store_n(&slot.event.at[2], rest, __ATOMIC_RELAXED);
    Store(slot.number, ++posted);
  }

  // False if there is nothing to read.
  bool Peek(TimingEvent* event) const {
    const Slot& slot = slots_[taken_ % kCapacity];
    const uint64_t number = Load(slot.number);
    if (number <= taken_) return false;
    *event = std::bit_cast<TimingEvent>(
        Words{{Load(slot.event.at[0]), Load(slot.event.at[1]), Load(slot.event.at[2])}});
    if (number != taken_ + 1) event->kind = TimingEvent::kEventsLost;
    return true;
  }

  void Pop() { taken_ = Load(slots_[taken_ % kCapacity].number); }

 private:
  struct Words {
    uint64_t at[3];
  };
  struct alignas(32) Slot {
    Words event;
    uint64_t number;  // From 1.
  };

  uint64_t taken_;
  Slot slots_[kCapacity];
};

// Ready when zeroed.
class EventQueues {
 public:
  static constexpr uint32_t kMostThreads = 8;

  // A thread's hold on a queue.
  struct Writer {
    EventQueue* queue;
    uint64_t posted;
  };

  // Beyond kMostThreads this is false, and the writer gets a queue that nobody reads.
  [[gnu::cold, gnu::noinline]] bool Open(Writer& writer) {
    const Locked locked(mutex_);
    for (uint32_t i = 0; i < kMostThreads; ++i) {
      if (is_taken_[i]) continue;
      is_taken_[i] = true;
      if (i >= used_) Store(used_, i + 1);
      writer = {&queues_[i], posted_[i]};
      return true;
    }
    writer = {&queues_[kMostThreads], 0};
    return false;
  }

  void Close(const Writer& writer) {
    if (writer.queue == nullptr) return;
    const Locked locked(mutex_);
    is_taken_[writer.queue - queues_] = false;
    posted_[writer.queue - queues_] = writer.posted;
  }

  // The earliest unread event. False if there is none up to `until`.
  bool Take(uint64_t until, TimingEvent* event) {
    EventQueue* earliest = nullptr;
    for (uint32_t i = 0, used = Load(used_); i < used; ++i) {
      TimingEvent next;
      if (!queues_[i].Peek(&next) || next.time > until) continue;
      until = next.time;
      *event = next;
      earliest = &queues_[i];
    }
    if (earliest != nullptr) earliest->Pop();
    return earliest != nullptr;
  }

 private:
  static constexpr uint32_t kQueues = kMostThreads + 1;  // The last is the unread one.

  Mutex mutex_;
  uint32_t used_;  // Atomic.
  bool is_taken_[kQueues];
  uint64_t posted_[kQueues];
  EventQueue queues_[kQueues];
};

}  // namespace ncclspy::preload
