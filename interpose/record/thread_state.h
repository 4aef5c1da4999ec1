#pragma once

#include <cstdint>

#include "interpose/base/fast_clock.h"
#include "interpose/record/gpu_progress.h"
#include "interpose/record/pending_call.h"
#include "interpose/stacks/site_finder.h"
#include "interpose/timing/events.h"

namespace ncclspy::preload {

struct Recorder;

// What a thread needs to record calls. It is mapped at the thread's first one, and mostly
// untouched.
struct ThreadState {
  static constexpr uint32_t kMostPending = 32 * 1024;

  static ThreadState* Current() { return current_; }

  // Null if the process is not recording.
  static ThreadState* Get(const Library& library, bool makes_communicator) {
    return current_ != nullptr ? current_ : Create(library, makes_communicator);
  }

  static void ForgetAfterFork() { current_ = nullptr; }

  [[gnu::tls_model("initial-exec")]] static inline constinit thread_local bool works_for_autograd =
      false;

  // What every call touches comes first, in as few cache lines as it takes.
  Recorder* recorder;
  segment::Call* pinned;           // Thread::call in the segment, or `unlisted_call`.
  const uint16_t* backward_stack;  // Atomic: the backward() that this thread works for, or 0.
  uint64_t last_entered;
  uint32_t pending_count;
  uint32_t call_begin;  // The first of `pending` that the current call added.
  FastClock clock;
  Communicator* last_communicator;
  uint32_t last_group;
  uint16_t id;
  EventQueues::Writer events;
  Markers markers;
  PendingCall pending[kMostPending];
  SiteFinder sites;
  Chain slot;
  Chain store_wait_slot;
  segment::Call unlisted_call;
  bool is_in_backward;
  bool has_run_backward;
  bool is_main_thread;

 private:
  [[gnu::cold, gnu::noinline]] static ThreadState* Create(const Library& library,
                                                          bool makes_communicator);
  static void Destroy(void* state);

  [[gnu::tls_model("initial-exec")]] static inline constinit thread_local ThreadState* current_ =
      nullptr;
};

}  // namespace ncclspy::preload
