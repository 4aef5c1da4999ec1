#include "interpose/record/training.h"

#include <algorithm>
#include <cstring>

#include "interpose/base/text.h"
#include "interpose/record/recorder.h"
#include "interpose/record/timing.h"

namespace ncclspy::preload {
namespace {

// Training alone is no reason to begin recording.
ThreadState* ThreadIfRecording() {
  return Recorder::Current() != nullptr ? ThreadState::Get(kTorchLibrary, false) : nullptr;
}

// In the thread's own queue it keeps its place among the launches, however close their times are.
void PostProgress(TimingEvent::Kind kind, uint32_t number) {
  ThreadState* thread = number != 0 ? ThreadIfRecording() : nullptr;
  if (thread != nullptr)
    PostEvent(*thread, {.time = thread->clock.Read(), .value = number, .kind = kind});
}

// FSDP2 labels each collective as in "FSDP::all_gather (layers.3)". The root module has no name.
void NoteFsdpCollective(const char* after_verb) {
  ThreadState* thread = *after_verb == ' ' || *after_verb == '\0' ? ThreadIfRecording() : nullptr;
  if (thread == nullptr) return;
  char name[segment::kLongestModuleName + 1];
  CopyText(name, segment::kRootModuleName);
  if (StartsWith(after_verb, " (")) {
    const size_t size = std::min(std::strcspn(after_verb + 2, ")"), sizeof(name) - 1);
    std::memcpy(name, after_verb + 2, size);
    name[size] = '\0';
  }
  thread->recorder->training.NoteModule(thread->id, thread->recorder->stacks.AddName(name));
}

}  // namespace

void NoteAutogradThread() { ThreadState::works_for_autograd = true; }

// Activation checkpointing runs further passes within the user's, which do not count.
OpenCall EnterBackward(const FrameState& caller) {
  ThreadState* thread = ThreadState::works_for_autograd ? nullptr : ThreadIfRecording();
  if (thread == nullptr || thread->is_in_backward) return {};
  const CallSite site = thread->sites.Find(caller, thread->recorder->stacks, 0);
  thread->is_in_backward = thread->has_run_backward = true;
  const uint32_t pass = thread->recorder->training.BeginBackward(
      site.has_python ? site.stack : 0, IsCalledThrough("torch/optim/optimizer.py"));
  PostProgress(TimingEvent::kBackwardPass, pass);
  return {thread};
}

void LeaveBackward(OpenCall open) {
  if (!open) return;
  open.thread->is_in_backward = false;
  PostProgress(TimingEvent::kOptimizerStep, open.thread->recorder->training.EndBackward());
}

void NoteLabel(const char* label) {
  Recorder* recorder = Recorder::Current();
  if (recorder == nullptr) return;
  if (StartsWith(label, "Optimizer.step#"))
    PostProgress(TimingEvent::kOptimizerStep, recorder->training.NoteOptimizerStep());
  for (const char* verb : {"FSDP::all_gather", "FSDP::post_backward_reduce"}) {
    if (StartsWith(label, verb)) NoteFsdpCollective(label + std::strlen(verb));
  }
}

}  // namespace ncclspy::preload
