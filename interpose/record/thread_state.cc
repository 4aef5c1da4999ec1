#include "interpose/record/thread_state.h"

#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "interpose/base/warn.h"
#include "interpose/record/calls.h"
#include "interpose/record/recorder.h"

namespace ncclspy::preload {
namespace {

pthread_once_t thread_key_once = PTHREAD_ONCE_INIT;
pthread_key_t thread_key;
bool has_thread_key = false;

// Threads number their groups from far apart, so that neighbouring groups never share a number.
constexpr uint32_t kGroupNumberSpacing = 4099;

}  // namespace

ThreadState* ThreadState::Create(const Library& library, bool makes_communicator) {
  Recorder* recorder = Recorder::Current();
  if (recorder == nullptr) recorder = Recorder::Start(library, makes_communicator);
  if (recorder == nullptr) return nullptr;
  auto* state = MapArray<ThreadState>(1);
  if (state == nullptr) {
    recorder->registry.MarkAllUnreliable();
    Warn(Cause::kMemory, "some calls are not recorded: out of memory or address space");
    return nullptr;
  }
  static constexpr uint16_t kNoBackward = 0;
  state->recorder = recorder;
  state->backward_stack = works_for_autograd ? recorder->training.running_stack() : &kNoBackward;
  state->id = static_cast<uint16_t>((AtomicAdd(recorder->thread_count, 1) - 1) % UINT16_MAX + 1);
  state->last_group = (state->id - 1) * kGroupNumberSpacing;

  segment::Thread record = {.id = state->id, .tid = static_cast<int32_t>(syscall(SYS_gettid))};
  state->is_main_thread = record.tid == getpid();
  prctl(PR_GET_NAME, record.name);
  segment::Thread* slot = recorder->threads.Add(state->slot, record);
  if (slot == nullptr) recorder->file.CountLoss(segment::kThreadsDropped);
  state->pinned = slot != nullptr ? &slot->call : &state->unlisted_call;

  pthread_once(&thread_key_once,
               [] { has_thread_key = pthread_key_create(&thread_key, Destroy) == 0; });
  if (has_thread_key) pthread_setspecific(thread_key, state);
  return current_ = state;
}

void ThreadState::Destroy(void* state) {
  if (state != current_) return;  // It is the parent's, from before a fork.
  ThreadState& thread = *current_;
  DiscardPending(thread, 0);
  current_ = nullptr;
  thread.recorder->threads.RemoveAll(thread.slot);
  thread.recorder->store_waits.RemoveAll(thread.store_wait_slot);
  thread.recorder->events.Close(thread.events);
  UnmapArray(&thread, 1);
}

}  // namespace ncclspy::preload
