#include "interpose/hooks/profiler.h"

#include <utility>

#include "interpose/base/host_state.h"
#include "interpose/base/warn.h"
#include "interpose/record/profiler_events.h"
#include "interpose/record/recorder.h"

namespace ncclspy::preload {
namespace {

using segment::Profiling;

// A handle is an EventTag, then 48 bits: the other profiler's handle, or this.
constexpr int kTagShift = 48;
constexpr uintptr_t kNotPassedOn = (uintptr_t{1} << kTagShift) - 1;

// One for each version, since two copies of NCCL may ask for different ones.
struct Attachment {
  ProfilerFunctions own;
  const ProfilerFunctions* other;
  // All atomic.
  int other_mask;  // The other profiler takes this for NCCL's, and may change it at any time.
  int* mask;
  int written;  // What the preload last stored in NCCL's.
};
Attachment attachments[kNewestProfilerVersion + 1];
Mutex mask_mutex;
bool has_given_way = false;
// Once the other profiler's handles are known to fill all 64 bits, only these are taken for tags.
uint64_t tags_in_use[(1 << 16) / 64];  // Atomic.

bool IsTag(EventTag tag) {
  return tag != kNoTag && (!Load(has_given_way) || tag == kEmptyTag ||
                           (Load(tags_in_use[tag / 64]) >> tag % 64 & 1) != 0);
}

void NoteTagInUse(EventTag tag) {
  const uint64_t bit = uint64_t{1} << tag % 64;
  if ((Load(tags_in_use[tag / 64]) & bit) == 0)
    __atomic_fetch_or(&tags_in_use[tag / 64], bit, __ATOMIC_ACQ_REL);
}

void NoteProfiling(Profiling state) {
  if (const Recorder* recorder = Recorder::Current())
    Store(recorder->file.process().profiling, state);
}

// NCCL also sends the ancestors of what a mask asks for.
uint64_t WithAncestors(uint64_t mask) {
  if (mask & kKernelPhaseEvent) mask |= kKernelEvent;
  if (mask & kNetPluginEvent) mask |= kProxyStepEvent;
  if (mask & kProxyStepEvent) mask |= kProxyOpEvent;
  if (mask & (kProxyOpEvent | kKernelEvent)) mask |= kCollectiveEvent | kTransferEvent;
  if (mask & (kCollectiveEvent | kCopyEngineEvents)) mask |= kCollectiveApiEvent;
  if (mask & kTransferEvent) mask |= kTransferApiEvent;
  if (mask & (kCollectiveEvent | kTransferEvent)) mask |= kGroupEvent;
  if (mask & (kGroupEvent | kCollectiveApiEvent | kTransferApiEvent | kKernelLaunchEvent))
    mask |= kGroupApiEvent;
  return mask;
}

int WantedMask(const Attachment& attachment) {
  return Load(attachment.other_mask) | (Load(has_given_way) ? 0 : kWantedEvents);
}

// From NCCL 2.31, RAS can overwrite the mask. Whoever did that meant it for the other profiler.
[[gnu::cold, gnu::noinline]] void UpdateMask(Attachment& attachment) {
  const Locked locked(mask_mutex);
  // NCCL clears the bits of events that an older interface lacks.
  const int found = Load(*attachment.mask);
  if (((found ^ attachment.written) & ~(kCopyEngineEvents | kKernelPhaseEvent)) != 0) {
    Store(attachment.other_mask, found);
    if ((WithAncestors(found) & kWantedEvents) != kWantedEvents && !Load(has_given_way)) {
      Store(has_given_way, true);
      NoteProfiling(Profiling::kMaskChanged);
    }
  }
  Store(attachment.written, WantedMask(attachment));
  Store(*attachment.mask, attachment.written);
}

void FollowMask(Attachment& attachment) {
  const int written = Load(attachment.written);
  if (Load(*Load(attachment.mask)) != written || WantedMask(attachment) != written) [[unlikely]] {
    UpdateMask(attachment);
  }
}

struct SplitHandle {
  EventTag tag;
  uintptr_t other;

  void* passed_on() const {
    return other != kNotPassedOn ? reinterpret_cast<void*>(other) : nullptr;
  }
};

SplitHandle Split(void* handle) {
  const auto bits = reinterpret_cast<uintptr_t>(handle);
  const auto tag = static_cast<EventTag>(bits >> kTagShift);
  return IsTag(tag) ? SplitHandle{tag, bits & kNotPassedOn} : SplitHandle{kNoTag, bits};
}

void* Join(EventTag tag, uintptr_t other) {
  return reinterpret_cast<void*>(uintptr_t{tag} << kTagShift | other);
}

template <int kVersion>
int StopOther(void* handle, void* arguments) {
  void* stop = attachments[kVersion].other->stop;
  return kVersion < 8 ? reinterpret_cast<int (*)(void*)>(stop)(handle)
                      : reinterpret_cast<int (*)(void*, void*)>(stop)(handle, arguments);
}

// Starts the event in the other profiler, and returns the handle for NCCL to keep.
template <int kVersion>
[[gnu::noinline]] void* PassOnStart(void* number, EventHead& event, uint64_t type, EventTag tag) {
  const Attachment& attachment = attachments[kVersion];
  const ProfilerContext* context = FindContext(number);
  const SplitHandle parent = Split(event.parent);
  // A collective's descriptor also holds its group's handle, so that one is never tagged.
  const bool must_stay_plain = type == kGroupEvent && kVersion > kOldestProfilerVersion;
  if (must_stay_plain && tag != kNoTag) StopEvent(std::exchange(tag, kNoTag));
  NoteTagInUse(tag);
  if ((context != nullptr && !context->other_is_on) || parent.other == kNotPassedOn ||
      (WithAncestors(Load(attachment.other_mask)) & type) == 0)
    return must_stay_plain ? nullptr : Join(tag != kNoTag ? tag : kEmptyTag, kNotPassedOn);

  void* handle = nullptr;
  void* const tagged_parent = std::exchange(event.parent, parent.passed_on());
  attachment.other->start(context != nullptr ? context->other : number, &handle, &event);
  event.parent = tagged_parent;
  const auto bits = reinterpret_cast<uintptr_t>(handle);
  if (bits < kNotPassedOn) return Join(tag, bits);
  GiveWayToOtherProfiler("its event handles use all 64 bits");
  if (bits != kNotPassedOn && !IsTag(static_cast<EventTag>(bits >> kTagShift))) return handle;
  // It would be taken for one of the preload's, so the event has to end here.
  StopOther<kVersion>(handle, nullptr);
  return must_stay_plain ? nullptr : Join(kEmptyTag, kNotPassedOn);
}

template <int kVersion>
[[gnu::noinline]] EventTag StartOwn(void* number, const FrameState& caller, const EventHead& event,
                                    uint64_t type) {
  const ProfilerContext* context = FindContext(number);
  if (context == nullptr) return kNoTag;
  const char* fields = reinterpret_cast<const char*>(&event) + OffsetOfEventFields(kVersion);
  return StartEvent(*context, caller, {type, fields, kVersion}, event.rank,
                    Split(event.parent).tag);
}

template <int kVersion>
int Start(void* number, void** handle, EventHead* event) {
  Attachment& attachment = attachments[kVersion];
  const uint64_t type = kVersion == 4 ? *reinterpret_cast<const uint8_t*>(event) : event->type;
  if (type != kProxyStepEvent) FollowMask(attachment);
  EventTag tag = kNoTag;
  if (!Load(has_given_way)) {
    const FrameState caller = NCCLSPY_CALLER();
    tag = type == kProxyStepEvent ? StartStep(Split(event->parent).tag)
                                  : StartOwn<kVersion>(number, caller, *event, type);
  }
  *handle =
      attachment.other != nullptr ? PassOnStart<kVersion>(number, *event, type, tag) : Join(tag, 0);
  return kSuccess;
}

template <int kVersion>
int Record(void* handle, int state, void* arguments) {
  const SplitHandle split = Split(handle);
  RecordEventState(split.tag, state);
  const ProfilerFunctions* other = attachments[kVersion].other;
  if (other == nullptr || split.passed_on() == nullptr) return kSuccess;
  return other->record(split.passed_on(), state, arguments);
}

template <int kVersion>
int StopWith(void* handle, void* arguments) {
  const SplitHandle split = Split(handle);
  StopEvent(split.tag);
  if (attachments[kVersion].other == nullptr || split.passed_on() == nullptr) return kSuccess;
  return StopOther<kVersion>(split.passed_on(), arguments);
}

template <int kVersion>
int Stop(void* handle) {
  return StopWith<kVersion>(handle, nullptr);
}

// `init_other` calls the other profiler's init with a context and a mask.
int Init(Attachment& attachment, void** number, int* mask, const ProfiledCommunicator& communicator,
         auto init_other) {
  void* other = nullptr;
  const int result =
      attachment.other != nullptr ? init_other(&other, &attachment.other_mask) : kInvalidUsage;
  const ProfilerContext* context = OpenContext(communicator, other, result == kSuccess);
  *number = context != nullptr ? reinterpret_cast<void*>(context->number) : other;
  const Locked locked(mask_mutex);
  Store(attachment.written, WantedMask(attachment));
  Store(*mask, attachment.written);
  Store(attachment.mask, mask);
  return context != nullptr ? kSuccess : result;
}

int Init4(void** number, int* mask, const char* name, uint64_t hash, int nodes, int size, int rank,
          void* logger) {
  return Init(attachments[4], number, mask, {hash, name, nodes, size, rank},
              [&](void** context, int* other_mask) {
                return reinterpret_cast<decltype(&Init4)>(attachments[4].other->init)(
                    context, other_mask, name, hash, nodes, size, rank, logger);
              });
}

// Version 8 adds a configuration, in which only the other profiler has anything to ask for.
template <int kVersion, typename... Configuration>
int InitLater(void** number, uint64_t hash, int* mask, const char* name, int nodes, int size,
              int rank, void* logger, Configuration... configuration) {
  return Init(attachments[kVersion], number, mask, {hash, name, nodes, size, rank},
              [&](void** context, int* other_mask) {
                return reinterpret_cast<decltype(&InitLater<kVersion, Configuration...>)>(
                    attachments[kVersion].other->init)(context, hash, other_mask, name, nodes, size,
                                                       rank, logger, configuration...);
              });
}

template <int kVersion>
int Finalize(void* number) {
  const ProfilerFunctions* other = attachments[kVersion].other;
  ProfilerContext* context = FindContext(number);
  const bool is_passed_on = other != nullptr && (context == nullptr || context->other_is_on);
  const int result =
      is_passed_on ? other->finalize(context != nullptr ? context->other : number) : kSuccess;
  if (context != nullptr) CloseContext(*context);
  return result;
}

template <int kVersion>
ProfilerFunctions FunctionsOf() {
  ProfilerFunctions functions = {.name = "ncclspy",
                                 .start = Start<kVersion>,
                                 .stop = reinterpret_cast<void*>(&Stop<kVersion>),
                                 .record = Record<kVersion>,
                                 .finalize = Finalize<kVersion>};
  if constexpr (kVersion == 4) {
    functions.init = reinterpret_cast<void*>(&Init4);
  } else if constexpr (kVersion < 8) {
    functions.init = reinterpret_cast<void*>(&InitLater<kVersion>);
  } else {
    functions.init = reinterpret_cast<void*>(&InitLater<kVersion, void*>);
    functions.stop = reinterpret_cast<void*>(&StopWith<kVersion>);
  }
  return functions;
}

}  // namespace

void* ProfilerTable(int version, const void* other) {
  static_assert(kOldestProfilerVersion == 4 && kNewestProfilerVersion == 8);
  const Locked locked(mask_mutex);
  Attachment& attachment = attachments[version];
  if (attachment.own.name == nullptr) {
    attachment.own = version == 4   ? FunctionsOf<4>()
                     : version == 5 ? FunctionsOf<5>()
                     : version == 6 ? FunctionsOf<6>()
                     : version == 7 ? FunctionsOf<7>()
                                    : FunctionsOf<8>();
    attachment.other = static_cast<const ProfilerFunctions*>(other);
    // NCCL's log should go on naming the profiler that was asked for.
    if (other != nullptr && attachment.other->name != nullptr)
      attachment.own.name = attachment.other->name;
  }
  return &attachment.own;
}

void GiveWayToOtherProfiler(const char* reason) {
  if (Load(has_given_way)) return;
  Store(has_given_way, true);
  const KeepHostState keep;
  NoteProfiling(Profiling::kOtherProfiler);
  Warn(Cause::kProfiler, "not counting transport steps beside the other NCCL profiler: %s", reason);
}

}  // namespace ncclspy::preload
