#include "interpose/record/gpu_progress.h"

#include <linux/magic.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <algorithm>

#include "interpose/base/settings.h"
#include "interpose/base/warn.h"

namespace ncclspy::preload {
namespace {

constexpr unsigned kPortableAndMapped = 0x01 | 0x02;
constexpr int kRelaxedCaptureMode = 2;
constexpr int kNotFound = 500;

// Another thread's capture in global mode forbids this thread many calls, unless it is relaxed.
class [[nodiscard]] RelaxedCapture {
 public:
  explicit RelaxedCapture(const CudaDriver& driver)
      : driver_(driver), exchanged_(driver.exchange_capture_mode(&mode_) == 0) {}
  ~RelaxedCapture() {
    if (exchanged_) driver_.exchange_capture_mode(&mode_);
  }
  RelaxedCapture(const RelaxedCapture&) = delete;
  RelaxedCapture& operator=(const RelaxedCapture&) = delete;

 private:
  const CudaDriver& driver_;
  int mode_ = kRelaxedCaptureMode;
  bool exchanged_;
};

bool CanWriteOnStreams(const CudaDriver& driver) {
  return driver.current_context && driver.current_device && driver.stream_context &&
         driver.push_context && driver.pop_context && driver.exchange_capture_mode &&
         driver.host_register && driver.host_device_pointer && driver.stream_write;
}

// A default stream is that of the current context, and NCCL switches to the right one by itself.
void* ContextOf(const CudaDriver& driver, const PendingCall& pending) {
  void* context = nullptr;
  if (!IsLegacyStream(pending.stream) && !IsPerThreadStream(pending.stream)) {
    return driver.stream_context(pending.stream, &context) == 0 ? context : nullptr;
  }
  int device = -1;
  const bool on_its_device = driver.current_device(&device) == 0 &&
                             device == Load(Load(pending.communicator->record)->device);
  return on_its_device && driver.current_context(&context) == 0 ? context : nullptr;
}

bool IsInMemory(const char* path) {
  struct statfs filesystem;
  return statfs(path, &filesystem) != 0 || filesystem.f_type == TMPFS_MAGIC;
}

bool RunsOnGpu(const PendingCall& pending) {
  return pending.communicator != nullptr && pending.call.stream != 0 &&
         (pending.call.flags & (segment::kCaptured | segment::kZeroCount)) == 0 &&
         Load(pending.communicator->driver) != nullptr;
}

}  // namespace

void GpuProgressWriter::Init(const SegmentFile& file, CommunicatorPools* pools) {
  file_ = &file;
  pools_ = pools;
  enabled_ = WantsGpuProgress();
  if (enabled_) Store(file.process().gpu_tracking, segment::GpuTracking::kOn);
}

bool GpuProgressWriter::Check(int result, const char* what) {
  if (result == 0) return true;
  Store(enabled_, false);
  Store(file_->process().gpu_tracking, segment::GpuTracking::kFailed);
  Warn(Cause::kGpuProgress, "GPU progress is off: %s failed with CUDA error %d", what, result);
  return false;
}

void GpuProgressWriter::Prepare(const CudaDriver* driver) {
  if (!enabled() || Load(pinning_) != Pinning::kNotYet) return;
  if (!Check(driver != nullptr && CanWriteOnStreams(*driver) ? 0 : kNotFound,
             "finding the driver's stream writes")) {
    return;
  }
  void* context = nullptr;
  Pinning expected = Pinning::kNotYet;
  Pinning desired = Pinning::kUnderWay;
  if (driver->current_context(&context) != 0 || context == nullptr ||
      !__atomic_compare_exchange(&pinning_, &expected, &desired, false, __ATOMIC_ACQ_REL,
                                 __ATOMIC_ACQUIRE)) {
    return;
  }
  const auto table = file_->table<segment::GpuProgress>(segment::SectionKind::kGpuProgress);
  const auto page = static_cast<uintptr_t>(sysconf(_SC_PAGESIZE));
  const uintptr_t begin = reinterpret_cast<uintptr_t>(table.records) / page * page;
  const uintptr_t end =
      (reinterpret_cast<uintptr_t>(table.records + table.capacity) + page - 1) / page * page;
  const RelaxedCapture relaxed(*driver);
  const int result =
      driver->host_register(reinterpret_cast<void*>(begin), end - begin, kPortableAndMapped);
  if (Check(result,
            result == 0 || IsInMemory(file_->path())
                ? "cuMemHostRegister"
                : "the driver pins only files in memory, so set NCCLSPY_DIR to a folder on tmpfs, "
                  "such as /dev/shm. cuMemHostRegister")) {
    driver_ = driver;
    Store(pinning_, Pinning::kDone);
  }
}

segment::GpuProgress* GpuProgressWriter::SlotFor(const PendingCall& pending) {
  const LockedCommunicator held(pending);
  if (!held || held->progress_frozen) return nullptr;
  SlotPool<segment::GpuProgress>& pool = pools_->gpu_progress;
  for (uint32_t at = Pool::First(held->progress_slots); at != Pool::kNone; at = pool.Next(at)) {
    if (pool[at].stream == pending.call.stream) return &pool[at];
  }
  return pool.Add(held->progress_slots, {.communicator = held->id, .stream = pending.call.stream});
}

// Copies replace the slots, which stay reserved because the GPU will still write to them.
void GpuProgressWriter::Freeze(const PendingCall& aborting) {
  const LockedCommunicator held(aborting);
  if (!held || held->progress_frozen) return;
  held->progress_frozen = true;
  SlotPool<segment::GpuProgress>& pool = pools_->gpu_progress;
  for (uint32_t at = Pool::First(held->progress_slots); at != Pool::kNone; at = pool.Next(at)) {
    segment::GpuProgress copy = segment::ReadRecord(pool[at]);
    copy.frozen = 1;
    pool.Add(held->progress_slots, copy);
    Retire(pool[at]);
  }
}

GpuPosition GpuProgressWriter::Position() const {
  GpuPosition position = {};
  const auto slots = file_->table<segment::GpuProgress>(segment::SectionKind::kGpuProgress);
  for (uint32_t i = 0; i < slots.capacity && Load(slots.records[i].version) != 0; ++i) {
    segment::GpuProgress slot;
    if (!ReadSlot(slots.records[i], &slot) || slot.frozen != 0) continue;
    position.reached = std::max(position.reached, slot.started);
    // Without an end marker, the launch would seem to run for ever.
    position.is_communicating |= slot.finished < slot.started && slot.started <= slot.marked;
  }
  return position;
}

Markers::Marker* GpuProgressWriter::MarkerFor(const PendingCall& pending, Markers& markers) {
  for (Markers::Marker* marker = markers.markers; marker != markers.markers + markers.count;
       ++marker) {
    if (marker->communicator == pending.communicator && marker->stream == pending.stream)
      return marker;
  }
  if (markers.count == Markers::kCapacity) return nullptr;
  void* context = ContextOf(*driver_, pending);
  segment::GpuProgress* slot = context != nullptr ? SlotFor(pending) : nullptr;
  if (slot == nullptr) return nullptr;
  markers.markers[markers.count] = {
      .communicator = pending.communicator,
      .communicator_id = pending.call.communicator,
      .slot = slot,
      .stream = pending.stream,
      .context = context,
      .successful_polls = Load(pending.communicator->successful_polls)};
  return &markers.markers[markers.count++];
}

// A write that was captured would replay a stale value for ever, so none is made then.
bool GpuProgressWriter::Write(Markers::Marker& marker, size_t field_offset) {
  if (!enabled() || IsCapturing(driver_, marker.stream)) return false;
  const RelaxedCapture relaxed(*driver_);
  void* context = nullptr;
  if (!Check(driver_->current_context(&context), "cuCtxGetCurrent")) return false;
  const bool switched = context != marker.context;
  if (switched && !Check(driver_->push_context(marker.context), "cuCtxPushCurrent")) return false;
  const bool written =
      (marker.slot_on_device != 0 ||
       Check(driver_->host_device_pointer(&marker.slot_on_device, marker.slot, 0),
             "cuMemHostGetDevicePointer")) &&
      Check(driver_->stream_write(marker.stream, marker.slot_on_device + field_offset, marker.value,
                                  0),
            "cuStreamWriteValue64");
  if (switched) driver_->pop_context(&context);
  return written;
}

void GpuProgressWriter::MarkStart(PendingCall* begin, PendingCall* end, const Library* library,
                                  Markers& markers) {
  markers.count = 0;
  for (PendingCall* pending = begin; pending != end; ++pending) {
    if ((library != nullptr && pending->library != library) || !RunsOnGpu(*pending)) continue;
    Prepare(Load(pending->communicator->driver));
    if (Load(pinning_) != Pinning::kDone) return;
    Markers::Marker* marker = MarkerFor(*pending, markers);
    if (marker == nullptr) continue;
    marker->value = pending->call.entered;
    pending->call.flags |= segment::kGpuTracked;
    const LockedCommunicator held(*pending);
    if (held && pending->slot != nullptr && pending->slot->version == pending->slot_version) {
      Store(pending->slot->flags, pending->call.flags);
    }
  }
  for (uint32_t i = 0; i < markers.count; ++i) {
    Write(markers.markers[i], offsetof(segment::GpuProgress, started));
  }
}

void GpuProgressWriter::MarkEnd(Markers& markers, const Communicator* only) {
  uint32_t kept = 0;
  for (uint32_t i = 0; i < markers.count; ++i) {
    Markers::Marker& marker = markers.markers[i];
    // Once another thread has seen the launch succeed, the job may have destroyed the stream.
    const bool stream_exists =
        only == nullptr || Load(only->successful_polls) == marker.successful_polls + 1;
    if (only != nullptr && marker.communicator != only) {
      markers.markers[kept++] = marker;
    } else if (stream_exists && Load(marker.communicator->id) == marker.communicator_id &&
               Write(marker, offsetof(segment::GpuProgress, finished))) {
      Store(marker.slot->marked, marker.value);
    }
  }
  markers.count = kept;
}

}  // namespace ncclspy::preload
