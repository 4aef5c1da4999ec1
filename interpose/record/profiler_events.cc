#include "interpose/record/profiler_events.h"

#include <algorithm>

#include "interpose/base/clock.h"
#include "interpose/base/host_state.h"
#include "interpose/base/text.h"
#include "interpose/record/recorder.h"
#include "interpose/record/thread_state.h"
#include "interpose/segment/layout.h"

namespace ncclspy::preload {
namespace {

using segment::LinkRole;
using segment::Pattern;

constexpr int kRankBits = 20;
constexpr uint32_t kContexts = 4096;
constexpr uint32_t kContextProbes = 256;

ProfilerContext profiler_contexts[kContexts];
Mutex context_mutex;

// Tags of collectives, and of transfers, tell this many apart, which is more than CUDA lets a host
// queue.
constexpr uint32_t kQueuedTasks = 4096;

constexpr EventTag kUnhookedTags = kEmptyTag;  // Plus an UnhookedEvent.
// Plus a number below kQueuedTasks, and that many times the Pattern.
constexpr EventTag kTaskTags = kEmptyTag;
constexpr EventTag kProxyOpTags = kTaskTags + 6 * kQueuedTasks;  // Plus a link's position.
constexpr EventTag kStepTags = kProxyOpTags + kMostLinks;        // Likewise. Also for kernels.
static_assert(static_cast<int>(Pattern::kReceives) == 5 && kStepTags + kMostLinks < 0xff00);

// The probe's place in the run of contexts in which a communicator's lie.
ProfilerContext& ContextAt(uint64_t number, uint32_t probe) {
  return profiler_contexts[((number >> kRankBits) + probe) % kContexts];
}

EventTag TagOf(EventTag base, auto value) { return base + static_cast<EventTag>(value); }

EventTag TagOfTask(Pattern pattern, uint64_t number) {
  return TagOf(kTaskTags, static_cast<int>(pattern) * kQueuedTasks + number % kQueuedTasks);
}

Pattern PatternOfTag(EventTag tag) {
  return tag >= kTaskTags && tag < kProxyOpTags
             ? static_cast<Pattern>((tag - kTaskTags) / kQueuedTasks)
             : Pattern::kNone;
}

// Collectives are numbered together, and so are sends and receives.
uint32_t FindLaunches(const ProfilerContext& context, Pattern pattern) {
  const Pattern counted_as = pattern < Pattern::kSends ? Pattern::kOtherAlgorithm : Pattern::kSends;
  return context.recorder->links.Find(context.transport,
                                      {context.rank, -1, 0, LinkRole::kLaunch, counted_as});
}

Pattern PatternOfAlgorithm(const char* algorithm) {
  if (algorithm == nullptr) return Pattern::kOtherAlgorithm;
  return std::strcmp(algorithm, "RING") == 0   ? Pattern::kRing
         : std::strcmp(algorithm, "TREE") == 0 ? Pattern::kTree
                                               : Pattern::kOtherAlgorithm;
}

EventTag StartTask(const ProfilerContext& context, Pattern pattern) {
  const uint32_t launches = FindLaunches(context, pattern);
  if (launches == LinkTable::kNone) return TagOfTask(pattern, 0);
  LinkTable& links = context.recorder->links;
  const uint64_t operation = links.CountStart(launches, 0);
  // NCCL launches within the call, but for graphs and non-blocking communicators.
  const ThreadState* thread = ThreadState::Current();
  links.NoteLaunchTime(launches, operation, thread != nullptr ? thread->last_entered : Now());
  return TagOfTask(pattern, operation);
}

EventTag StartProxyOp(const ProfilerContext& context, const ProxyOpFields& op, int rank,
                      Pattern pattern) {
  const uint32_t link = context.recorder->links.Find(
      context.transport,
      {rank, op.peer, op.channel, op.is_send != 0 ? LinkRole::kSend : LinkRole::kReceive,
       pattern == Pattern::kReceives ? Pattern::kSends : pattern});
  return link != LinkTable::kNone ? TagOf(kProxyOpTags, link) : kNoTag;
}

EventTag StartKernel(const ProfilerContext& context, const KernelFields& kernel, EventTag task) {
  LinkTable& links = context.recorder->links;
  const Pattern pattern = PatternOfTag(task);
  const uint32_t link =
      links.Find(context.transport, {context.rank, -1, kernel.channel, LinkRole::kKernel, pattern});
  if (link == LinkTable::kNone) return kNoTag;
  const uint32_t launches = FindLaunches(context, pattern);
  const uint64_t latest = launches != LinkTable::kNone ? Load(links[launches].counts[0]) : 0;
  const uint64_t later = (latest - (task - kTaskTags)) % kQueuedTasks;
  const uint64_t operation = latest - std::min(later, latest);
  // A group's transfers start in an order of NCCL's.
  links.CountStart(link, std::max(operation, Load(links[link].operation)));
  links.NoteKernelStart(link, launches, operation);
  return TagOf(kStepTags, link);
}

void BeginRecording(ProfilerContext& context, const ProfiledCommunicator& communicator) {
  Recorder* recorder = Recorder::Start(kUnhookedLibrary, true);
  if (recorder == nullptr) return;
  if (!recorder->registry.IsCreating(communicator.size, communicator.rank))
    context.unhooked = AddUnhookedCommunicator(*recorder, communicator);
  context.transport = recorder->links.AddTransport(communicator, context.unhooked.id);
  context.recorder = recorder;
}

}  // namespace

ProfilerContext* OpenContext(const ProfiledCommunicator& communicator, void* other,
                             bool other_is_on) {
  const KeepHostState keep;
  ProfilerContext opened = {.other = other, .other_is_on = other_is_on, .rank = communicator.rank};
  BeginRecording(opened, communicator);
  const Locked locked(context_mutex);
  // With NCCL_COMM_ID, communicators differ only in the order in which they were made.
  uint64_t number = 0;
  const ProfilerContext* same = nullptr;
  for (uint64_t hash = Mix(communicator.hash, communicator.size);
       number == 0 || (same != nullptr && same->number == number); hash = Mix(hash, 1)) {
    number = (hash | 1ULL << 63) >> kRankBits << kRankBits |
             (communicator.rank & ((1 << kRankBits) - 1));
    same = FindContext(reinterpret_cast<void*>(number));
  }
  for (uint32_t probe = 0; probe < kContextProbes; ++probe) {
    ProfilerContext& context = ContextAt(number, probe);
    if (context.number != 0) continue;
    context.other = opened.other;
    context.other_is_on = opened.other_is_on;
    context.rank = opened.rank;
    context.recorder = opened.recorder;
    context.transport = opened.transport;
    context.unhooked = opened.unhooked;
    Store(context.number, number);
    return &context;
  }
  CloseContext(opened);
  Recorder::CountLossOfProcess(segment::kLinksDropped);
  return nullptr;
}

void CloseContext(ProfilerContext& context) {
  if (context.recorder != nullptr && context.recorder == Recorder::Current()) {
    EndUnhookedCommunicator(context.unhooked);
    if (context.transport != LinkTable::kNone)
      context.recorder->links.ReleaseTransport(context.transport);
  }
  Store(context.number, 0);
}

ProfilerContext* FindContext(const void* number) {
  const auto wanted = reinterpret_cast<uintptr_t>(number);
  ProfilerContext* of_another_rank = nullptr;
  for (uint32_t probe = 0; wanted >> 63 != 0 && probe < kContextProbes; ++probe) {
    ProfilerContext& context = ContextAt(wanted, probe);
    const uint64_t found = Load(context.number);
    if (found == wanted) return &context;
    if ((found ^ wanted) >> kRankBits == 0 && of_another_rank == nullptr)
      of_another_rank = &context;
  }
  return of_another_rank;
}

EventTag StartEvent(const ProfilerContext& context, const FrameState& caller,
                    const ProfilerEvent& event, int rank, EventTag parent) {
  if (context.recorder == nullptr || context.recorder != Recorder::Current()) return kNoTag;
  const bool is_counted = context.transport != LinkTable::kNone;
  const Pattern pattern = is_counted ? PatternOfTag(parent) : Pattern::kNone;
  if (event.type == kProxyOpEvent || event.type == kKernelEvent) {
    if (pattern == Pattern::kNone) return kNoTag;
    return event.type == kKernelEvent
               ? StartKernel(context, event.As<KernelFields>(), parent)
               : StartProxyOp(context, event.As<ProxyOpFields>(), rank, pattern);
  }
  UnhookedEvent unhooked = UnhookedEvent::kPlain;
  if (context.unhooked.communicator != nullptr) {
    const bool is_replayed = parent == TagOf(kUnhookedTags, UnhookedEvent::kCaptured);
    unhooked = RecordUnhookedEvent(context.unhooked, caller, event,
                                   is_replayed ? UnhookedEvent::kCaptured : UnhookedEvent::kPlain);
  }
  if (event.type == kCollectiveEvent && is_counted)
    return StartTask(context, PatternOfAlgorithm(event.As<CollectiveFields>().algorithm));
  if (event.type == kTransferEvent && is_counted) {
    const auto& transfer = event.As<TransferFields>();
    const bool is_send =
        transfer.function != nullptr && std::strcmp(transfer.function, "Send") == 0;
    // A copy to itself has no kernel events.
    if (transfer.peer != context.rank)
      return StartTask(context, is_send ? Pattern::kSends : Pattern::kReceives);
  }
  return unhooked != UnhookedEvent::kPlain ? TagOf(kUnhookedTags, unhooked) : kNoTag;
}

EventTag StartStep(EventTag parent) {
  return parent >= kProxyOpTags && parent < kStepTags ? parent + kMostLinks : kNoTag;
}

void RecordEventState(EventTag tag, int state) {
  Recorder* recorder = Recorder::Current();
  if (tag < kProxyOpTags || recorder == nullptr) return;
  recorder->links.CountState(tag - (tag < kStepTags ? kProxyOpTags : kStepTags), state);
}

void StopEvent(EventTag tag) {
  Recorder* recorder = Recorder::Current();
  if (tag >= kStepTags && recorder != nullptr) recorder->links.CountStop(tag - kStepTags);
  if (tag == TagOf(kUnhookedTags, UnhookedEvent::kGroup)) EndUnhookedGroup();
}

}  // namespace ncclspy::preload
