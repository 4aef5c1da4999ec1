// What torch_trampoline.S does around each call into PyTorch.
#include <unistd.h>
#include <unwind.h>

#include <cstddef>

#include "interpose/base/host_state.h"
#include "interpose/base/loader.h"
#include "interpose/base/settings.h"
#include "interpose/hooks/targets.h"
#include "interpose/hooks/torch_library.h"
#include "interpose/record/gloo.h"
#include "interpose/record/recorder.h"
#include "interpose/record/store.h"
#include "interpose/record/timing.h"
#include "interpose/record/training.h"

namespace ncclspy::preload {

// What a hooked function does. Arguments are numbered from the object, which is 0.
struct TorchObserver {
  enum Role : uint8_t {
    kCreateGroup,
    kDestroyGroup,
    kCollective,  // It only describes the work that it then enqueues.
    kEnqueue,
    kFinishWork,
    kFailWork,
    kTransfer,
    kWaitForWork,
    kWaitForCollective,
    kConnect,
    kOpenFile,
    kSetKey,
    kWaitForKey,
    kWaitForKeyList,
    kGetKey,
    kServeAutograd,
    kRunBackward,
    kLabelCode,
  };
  Role role;
  segment::Op op = segment::Op::kNone;
  uint8_t tensors = 0;  // The argument whose size is equal on all ranks, or 0.
  uint8_t peer = 0;     // The partner, or the options that begin with the root, or 0.

  bool returns_object() const {
    return role == kCollective || role == kTransfer || role == kGetKey || role == kRunBackward ||
           role == kLabelCode;
  }
};

// Lives in the trampoline's frame, which fills the first two fields.
struct TorchCall {
  void* registers[8];
  void** returned_object;

  TorchCall* outer;
  TorchObserver observer;
  void* const* arguments;
  void* target;
  FrameState caller;
  OpenCall open;
  // Of a collective.
  segment::Call description;
  bool was_enqueued;
  uint64_t wait_began;
};
static_assert(offsetof(TorchCall, returned_object) == 64 && sizeof(TorchCall) <= 320);

// Comes back in two registers.
struct TorchRoute {
  void* function;
  uintptr_t is_observed;
};

namespace {

using enum TorchObserver::Role;

constexpr TorchObserver kTorchObservers[] = {
#define Role(role) {role}
#define Collective(op, tensors, options) {kCollective, segment::Op::op, tensors, options}
#define Transfer(op, peer) {kTransfer, segment::Op::op, 1, peer}
#define NCCLSPY_OBSERVER(name, observer, symbol) observer,
    NCCLSPY_TORCH_HOOKS(NCCLSPY_OBSERVER)
#undef Role
#undef Collective
#undef Transfer
};

[[gnu::tls_model("initial-exec")]] constinit thread_local TorchCall* innermost_call = nullptr;

enum class TorchSwitch : char { kUnread, kOff, kOn };
TorchSwitch torch_switch = TorchSwitch::kUnread;

int IntArgument(const TorchCall& call, int number) {
  return static_cast<int>(reinterpret_cast<intptr_t>(call.arguments[number]));
}

// A std::string, a std::vector and an intrusive_ptr each begin with a pointer to what they hold.
template <typename Content>
const Content* ContentOf(const void* holder) {
  return *static_cast<const Content* const*>(holder);
}

bool IsWithin(const TorchCall& call, TorchObserver::Role role) {
  return call.outer != nullptr && call.outer->observer.role == role;
}

segment::Call DescribeCall(const TorchCall& call) {
  const TorchObserver& observer = call.observer;
  segment::Call description = ManagementArguments(observer.op, segment::kCountNotKnown);
  if (observer.tensors != 0) DescribeTensors(call.arguments[observer.tensors], &description);
  if (observer.peer == 0) return description;
  description.peer =
      observer.role == kTransfer
          ? IntArgument(call, observer.peer)
          : static_cast<int32_t>(*static_cast<const int64_t*>(call.arguments[observer.peer]));
  return description;
}

// Every collective comes through here, also one whose method a later release adds or renames.
void EnterEnqueue(const TorchCall& call) {
  const void* work = ContentOf<void>(call.arguments[1]);
  TorchCall* method = call.outer;
  if (IsWithin(call, kCollective) && method->arguments[0] == call.arguments[0]) {
    RecordGlooCollective(method->caller, call.arguments[0], method->description, work);
    method->was_enqueued = true;
  } else {
    RecordGlooCollective(
        call.caller, call.arguments[0],
        ManagementArguments(segment::Op::kOtherCollective, segment::kCountNotKnown), work);
  }
}

// The first key, or null.
const char* KeyOf(const TorchCall& call) {
  const void* text = call.arguments[1];
  if (call.observer.role == kWaitForKeyList) {
    const auto* bounds = static_cast<const void* const*>(text);
    text = bounds[0] != bounds[1] ? bounds[0] : nullptr;
  } else if (call.observer.role == kWaitForKey && call.arguments[2] == nullptr) {
    text = nullptr;  // An empty list, or a barrier of no ranks.
  }
  return text != nullptr ? ContentOf<char>(text) : nullptr;
}

// A Gloo group is known by the prefix of its keys, so its creation is entered at the first of them.
void EnterKeyCall(TorchCall& call) {
  const char* key = KeyOf(call);
  if (key == nullptr) return;
  if (TorchCall* creation = call.outer; IsWithin(call, kCreateGroup) && !creation->open) {
    creation->open =
        EnterGlooCreation(creation->caller, creation->arguments[0], IntArgument(*creation, 2),
                          IntArgument(*creation, 3), call.arguments[0], key);
  } else if ((call.outer == nullptr || IsWithin(call, kRunBackward)) &&
             call.observer.role != kSetKey) {
    call.open = EnterKeyWait(call.caller, key);
  }
}

// Returns whether the end of the call matters.
bool Enter(TorchCall& call) {
  void* const object = call.arguments[0];
  switch (call.observer.role) {
    case kCreateGroup:
      return true;
    case kDestroyGroup:
      call.open = EnterGlooDestruction(call.caller, object);
      break;
    case kCollective:
      call.description = DescribeCall(call);
      call.was_enqueued = false;
      return true;
    case kEnqueue:
      EnterEnqueue(call);
      break;
    case kFinishWork:
    case kFailWork:
      NoteGlooWork(object, call.observer.role == kFailWork ? segment::kBroken : segment::kFinished);
      break;
    case kTransfer:
      call.open = EnterGlooTransfer(call.caller, object, DescribeCall(call));
      return true;
    case kWaitForWork:
      NoteGlooWork(object, segment::kUnfinished);
      call.wait_began = BeginWait();
      return true;
    case kWaitForCollective:
      call.wait_began = BeginWait();
      return call.wait_began != 0;
    case kConnect:  // TCPStoreOptions begins with the port.
      call.open = EnterConnection(call.caller, object, ContentOf<char>(call.arguments[1]),
                                  *static_cast<const uint16_t*>(call.arguments[2]));
      return true;
    case kOpenFile:
      NoteFileStore(object, ContentOf<char>(call.arguments[1]));
      break;
    case kSetKey:
    case kWaitForKey:
    case kWaitForKeyList:
    case kGetKey:
      EnterKeyCall(call);
      break;
    case kServeAutograd:
      NoteAutogradThread();
      break;
    case kRunBackward:
      call.open = EnterBackward(call.caller);
      break;
    case kLabelCode:  // Not a method: its first argument is the label.
      NoteLabel(ContentOf<char>(object));
      break;
  }
  return static_cast<bool>(call.open);
}

void Leave(TorchCall& call, bool returned) {
  const KeepHostState keep;
  innermost_call = call.outer;
  switch (call.observer.role) {
    case kCreateGroup:
      LeaveGlooCreation(call.open, returned);
      if (returned && (!call.open || !AreMethodsHooked(call.arguments[0]))) StateUnknownTorch();
      break;
    case kDestroyGroup:
      LeaveGlooCall(call.open, returned);
      break;
    case kCollective:  // A compiler may have inlined the enqueuing.
      if (returned && !call.was_enqueued) StateUnknownTorch();
      break;
    case kTransfer:
      LeaveGlooTransfer(call.open, returned ? *call.returned_object : nullptr);
      break;
    case kWaitForWork:
      NoteGlooWork(call.arguments[0], returned ? segment::kFinished : segment::kBroken);
      [[fallthrough]];
    case kWaitForCollective:
      EndWait(call.wait_began, TimingEvent::kGlooWait);
      break;
    case kRunBackward:
      LeaveBackward(call.open);
      break;
    default:
      LeaveStoreWait(call.open, returned);
  }
}

bool IsObserved(const TorchCall& call, const Library& library) {
  if (Load(torch_switch) == TorchSwitch::kUnread)
    Store(torch_switch, WantsTorch() ? TorchSwitch::kOn : TorchSwitch::kOff);
  const TorchObserver::Role role = call.observer.role;
  if (Load(torch_switch) == TorchSwitch::kOff) {
    if (role == kCreateGroup) Recorder::CountLossOfProcess(segment::kGlooTurnedOff);
    return false;
  }
  // The hooks on training add detail, and no verdict needs all of them.
  if (role >= kServeAutograd || IsKnownTorch(library)) return true;
  if (role <= kWaitForWork) {
    StateUnknownTorch();
  } else {  // A launcher has a store too, and must get no segment.
    Recorder::CountLossOfProcess(segment::kTorchUnknown);
  }
  return false;
}

}  // namespace

// `frame` points to the saved frame pointer, above which lies the return address.
extern "C" [[gnu::used]] TorchRoute ncclspy_enter_torch_call(TorchCall& call, int number,
                                                             const uintptr_t* frame) {
  constexpr int kLoadersStatusForMissingSymbol = 127;
  const KeepHostState keep;
  call.outer = innermost_call;
  call.observer = kTorchObservers[number];
  call.caller = {frame[1], reinterpret_cast<uintptr_t>(frame + 2), frame[0]};
  call.open = {};
  call.arguments = call.registers;
#if defined(__x86_64__)
  if (call.observer.returns_object()) ++call.arguments;  // Its address comes first.
#endif
  // After a tail call from a hooked function, the return address is the trampoline's.
  const uintptr_t from = IsOwnAddress(call.caller.return_address) && call.outer != nullptr
                             ? reinterpret_cast<uintptr_t>(call.outer->target)
                             : call.caller.return_address;
  const Target target = TargetForCaller(static_cast<Hook>(kFirstTorchHook + number), from);
  if (target.function == nullptr) _exit(kLoadersStatusForMissingSymbol);
  call.target = target.function;
  if (target.library == nullptr || !IsObserved(call, *target.library) || !Enter(call))
    return {target.function, 0};
  innermost_call = &call;
  return {target.function, 1};
}

extern "C" [[gnu::used]] void ncclspy_leave_torch_call(TorchCall& call) { Leave(call, true); }

// The unwinder asks twice: in search of a handler, and then as it leaves the frame.
extern "C" [[gnu::used]] _Unwind_Reason_Code ncclspy_unwind_torch_call(int /*version*/,
                                                                       _Unwind_Action actions) {
  if ((actions & _UA_CLEANUP_PHASE) != 0 && innermost_call != nullptr)
    Leave(*innermost_call, false);
  return _URC_CONTINUE_UNWIND;
}

}  // namespace ncclspy::preload
