#include "interpose/record/profiler_events.h"

#include "interpose/base/host_state.h"
#include "interpose/base/text.h"
#include "interpose/record/recorder.h"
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

// Tags of collectives tell this many apart, which is more than CUDA lets a host queue.
constexpr uint32_t kQueuedCollectives = 4096;

constexpr EventTag kUnhookedTags = kEmptyTag;  // Plus an UnhookedEvent.
// Plus a number below kQueuedCollectives, and that many times the Pattern.
constexpr EventTag kTaskTags = kEmptyTag;
constexpr EventTag kProxyOpTags =
    kTaskTags + 5 * kQueuedCollectives + 1;                // Plus a link's position.
constexpr EventTag kStepTags = kProxyOpTags + kMostLinks;  // Likewise. Also for kernels.
static_assert(static_cast<int>(Pattern::kReceives) == 5 && kStepTags + kMostLinks < 0xff00);

// The probe's place in the run of contexts in which a communicator's lie.
ProfilerContext& ContextAt(uint64_t number, uint32_t probe) {
  return profiler_contexts[((number >> kRankBits) + probe) % kContexts];
}

EventTag TagOf(EventTag base, auto value) { return base + static_cast<EventTag>(value); }

EventTag TagOfTask(Pattern pattern, uint64_t number) {
  return TagOf(kTaskTags,
               static_cast<int>(pattern) * kQueuedCollectives + number % kQueuedCollectives);
}

Pattern PatternOfTag(EventTag tag) {
  return tag >= kTaskTags && tag < kProxyOpTags
             ? static_cast<Pattern>((tag - kTaskTags) / kQueuedCollectives)
             : Pattern::kNone;
}

uint32_t FindLaunches(const ProfilerContext& context) {
  return context.recorder->links.Find(
      context.transport, {context.rank, -1, 0, LinkRole::kLaunch, Pattern::kOtherAlgorithm});
}

Pattern PatternOfAlgorithm(const char* algorithm) {
  if (algorithm == nullptr) return Pattern::kOtherAlgorithm;
  return std::strcmp(algorithm, "RING") == 0   ? Pattern::kRing
         : std::strcmp(algorithm, "TREE") == 0 ? Pattern::kTree
                                               : Pattern::kOtherAlgorithm;
}

EventTag StartCollective(const ProfilerContext& context, const CollectiveFields& collective) {
  const uint32_t launches = FindLaunches(context);
  return TagOfTask(
      PatternOfAlgorithm(collective.algorithm),
      launches != LinkTable::kNone ? context.recorder->links.CountStart(launches, 0) : 0);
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
  uint64_t collective = 0;
  if (const uint32_t launches =
          pattern < Pattern::kSends ? FindLaunches(context) : LinkTable::kNone;
      launches != LinkTable::kNone) {
    const uint64_t latest = Load(links[launches].counts[0]);
    collective = latest - (latest - (task - kTaskTags)) % kQueuedCollectives;
  }
  links.CountStart(link, collective);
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
    return StartCollective(context, event.As<CollectiveFields>());
  if (event.type == kTransferEvent) {
    const char* function = event.As<TransferFields>().function;
    const bool is_send = function != nullptr && std::strcmp(function, "Send") == 0;
    return TagOfTask(is_send ? Pattern::kSends : Pattern::kReceives, 0);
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
