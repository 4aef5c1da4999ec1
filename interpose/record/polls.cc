#include "interpose/record/polls.h"

#include <utility>

#include "interpose/base/clock.h"
#include "interpose/record/lifecycle.h"
#include "interpose/record/recorder.h"

namespace ncclspy::preload {
namespace {

constexpr int kCudaNotReady = 600;
// Between the 100 ms of a watchdog that has work and the second of one that always polls.
constexpr uint64_t kQuickPoll = 600 * kMillisecond;

[[gnu::tls_model("initial-exec")]] constinit thread_local bool found_event_not_ready = false;
// The first that this thread found not ready, which for a watchdog is its oldest work.
[[gnu::tls_model("initial-exec")]] constinit thread_local void* awaited_event = nullptr;

[[gnu::tls_model("initial-exec")]] constinit thread_local bool has_queried_events = false;

// A caller polls to learn that its call was launched, and a monitor to learn of errors. Only a
// thread that follows the work would also show work that stays unfinished.
void NoteWhoPolls(Communicator& communicator, uint64_t now) {
  if (ThreadState::Current() != nullptr) {
    communicator.SetFlag(segment::kPolledByCaller);
  } else if (has_queried_events || communicator.record->last_poll == now) {
    communicator.SetFlag(segment::kWatched);
  }
}

void ExtendRunOfPolls(Communicator& communicator, uint64_t now, bool event_not_ready) {
  segment::Communicator& record = *communicator.record;
  if (now <= communicator.last_poll) return;
  const uint64_t previous = std::exchange(communicator.last_poll, now);
  if (!event_not_ready && now - previous > kQuickPoll) return;
  const bool continues = record.last_poll == previous && now - previous <= segment::kPollPause;
  if (!continues) Store(record.polls_began, now);
  Store(record.last_poll, now);
}

void NotePoll(Recorder& recorder, const Library& library, CommHandle handle, int status) {
  EventQuery::thread_polls = true;
  const bool event_not_ready = std::exchange(found_event_not_ready, false);
  Communicator* communicator = recorder.registry.Find(handle);
  const uint32_t id = communicator != nullptr ? Load(communicator->id) : 0;
  if (id == 0) return;
  const uint64_t now = Now();
  bool is_new_error = false;
  bool has_new_children = false;
  if (const LockedCommunicator held{communicator, id}) {
    ExtendRunOfPolls(*held, now, event_not_ready);
    NoteWhoPolls(*held, now);
    if (status == kInProgress) held->SetFlag(segment::kNonBlocking);
    is_new_error = !Succeeded(status) && held->record->async_error != status;
    if (is_new_error) {
      Store(held->record->async_error, static_cast<uint8_t>(status));
      MarkFailed(*held->record, now);
    }
    if (status == kSuccess) {
      AtomicAdd(held->successful_polls, 1);
      MarkReady(*held->record, now);
    }
    has_new_children = status == kSuccess && std::exchange(held->children_in_creation, 0) != 0;
  }
  if (is_new_error) recorder.errors.Add({.communicator = id, .result = status}, library);
  if (status != kSuccess) return;
  if (has_new_children) recorder.registry.MarkChildrenReady(id, now);
  ThreadState* thread = ThreadState::Current();
  if (thread == nullptr) return;
  // A watchdog's poll does not stop the job from making the communicator busy again, and
  // ncclCommCount then logs a warning and replaces the text of ncclGetLastError.
  if (!Load(communicator->described) && Load(communicator->creator) == thread->id) {
    Describe(recorder, *communicator, handle);
  }
  // Only the launching thread can know that the stream still exists.
  if (thread->markers.count != 0) recorder.gpu.MarkEnd(thread->markers, communicator);
}

}  // namespace

void AsyncErrorPoll::After(const Invocation& invocation, int result) const {
  Recorder* recorder = Recorder::Current();
  if (recorder != nullptr && result == kSuccess && status != nullptr) {
    NotePoll(*recorder, invocation.library, comm, *status);
  }
}

void EventQuery::After(const Invocation&, int result) const {
  has_queried_events = true;
  if (result == kCudaNotReady) {
    found_event_not_ready = true;
    if (awaited_event == nullptr) awaited_event = event;
  } else if (event == awaited_event) {
    awaited_event = nullptr;
    Recorder* recorder = Recorder::Current();
    if (result == 0 && recorder != nullptr) Store(recorder->file.process().gpu_moved, Now());
  }
}

}  // namespace ncclspy::preload
