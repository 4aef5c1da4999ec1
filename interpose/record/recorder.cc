#include "interpose/record/recorder.h"

#include <unistd.h>

#include <cstdlib>

#include "interpose/base/clock.h"
#include "interpose/base/host_state.h"
#include "interpose/base/settings.h"
#include "interpose/base/warn.h"
#include "interpose/record/python_exits.h"
#include "interpose/record/thread_state.h"
#include "interpose/record/timing.h"
#include "interpose/segment/heartbeat.h"
#include "interpose/segment/identity.h"
#include "interpose/stacks/python.h"

namespace ncclspy::preload {
namespace {

Recorder* current_recorder = nullptr;
Mutex start_mutex;
bool start_was_tried = false;
bool inherited_handles = false;
bool handlers_are_registered = false;
uint64_t early_losses[segment::kLossCount];

// Other threads may have held the parent's locks, so nothing of its recorder is touched again.
void ForgetParent() {
  inherited_handles |= current_recorder != nullptr;
  current_recorder = nullptr;
  start_mutex = Mutex();
  start_was_tried = false;
  ThreadState::ForgetAfterFork();
}

bool InitTables(Recorder& recorder) {
  const SegmentFile& file = recorder.file;
  recorder.errors.Init(file);
  recorder.exceptions.Init(file, &recorder.stacks);
  recorder.training.Init(file);
  recorder.gpu.Init(file, &recorder.pools);
  return recorder.pools.Init(file) && recorder.registry.Init(file, &recorder.pools) &&
         recorder.threads.Init(file.table<segment::Thread>(segment::SectionKind::kThreads)) &&
         recorder.store_waits.Init(
             file.table<segment::StoreWait>(segment::SectionKind::kStoreWaits)) &&
         recorder.graphs.Init(file) && recorder.stacks.Init(file) && recorder.links.Init(file);
}

Recorder* CreateRecorder(const Library& library) {
  auto* recorder = MapArray<Recorder>(1);
  if (recorder != nullptr) {
    segment::Process identity = IdentifyProcess();
    if (library.get_version != nullptr) library.get_version(&identity.nccl_version);
    if (WantsTransport()) identity.profiling = segment::Profiling::kOn;
    for (size_t i = 0; i < segment::kLossCount; ++i) identity.losses[i] = Load(early_losses[i]);
    if (!recorder->file.Create(identity)) return nullptr;
    if (InitTables(*recorder)) {
      StartHeartbeat(recorder->file, BeginTiming(*recorder));
      return recorder;
    }
    recorder->file.Remove();
  }
  Warn(Cause::kMemory, "not recording: out of memory or address space");
  return nullptr;
}

}  // namespace

Recorder* Recorder::Current() { return Load(current_recorder); }

Recorder* Recorder::Start(const Library& library, bool makes_communicator) {
  if (Load(start_was_tried) || IsDisabled() || (inherited_handles && !makes_communicator)) {
    return Current();
  }
  const KeepHostState keep;
  if (!__atomic_exchange_n(&handlers_are_registered, true, __ATOMIC_ACQ_REL)) {
    pthread_atfork(nullptr, nullptr, ForgetParent);
    on_exit([](int status, void*) { NoteEnding(segment::Ending::kExit, status); }, nullptr);
  }
  {
    const Locked locked(start_mutex);
    if (!start_was_tried) Store(current_recorder, CreateRecorder(library));
    Store(start_was_tried, true);
  }
  if (Recorder* recorder = Current()) recorder->WatchPython();
  return Current();
}

void Recorder::WatchPython() {
  AttachToPython(file.process());
  if (exceptions.enabled()) WatchPythonExits();
}

void Recorder::CountLossOfProcess(segment::Loss loss) {
  AtomicAdd(early_losses[loss], 1);
  if (const Recorder* recorder = Current()) recorder->file.CountLoss(loss);
}

void Recorder::NoteEnding(segment::Ending ending, int status) {
  const Recorder* recorder = Current();
  if (recorder == nullptr) return;
  segment::Process& process = recorder->file.process();
  if (process.pid != getpid()) return;
  Store(process.ended, ReadClock(CLOCK_MONOTONIC));
  Store(process.exit_status, status & 0xff);
  Store(process.ending, ending);
}

}  // namespace ncclspy::preload
