#pragma once

#include <cstdint>

#include "interpose/record/pending_call.h"
#include "interpose/timing/timekeeper.h"

namespace ncclspy::preload {

// The markers of one launch: a lone call, a group or a graph. It belongs to the launching thread.
struct Markers {
  struct Marker {
    Communicator* communicator;
    uint32_t communicator_id;
    segment::GpuProgress* slot;
    StreamHandle stream;
    uint64_t value;
    void* context;
    uint64_t slot_on_device;
    uint32_t successful_polls;  // The communicator's, at the launch.
  };
  static constexpr uint32_t kCapacity = 64;

  uint32_t count;
  Marker markers[kCapacity];
};

// Has streams write into the segment before and after NCCL's kernels. Any error turns it off.
class GpuProgressWriter {
 public:
  void Init(const SegmentFile& file, CommunicatorPools* pools);

  bool enabled() const { return Load(enabled_); }

  // Pins the section. Doing so when a communicator is made keeps it away from running collectives.
  void Prepare(const CudaDriver* driver);

  // Just before NCCL launches these calls. Of the range, only `library`'s count, if it is not null.
  [[gnu::noinline]] void MarkStart(PendingCall* begin, PendingCall* end, const Library* library,
                                   Markers& markers);

  // Once NCCL has launched them. It ends the markers of `only`, or all for null.
  [[gnu::noinline]] void MarkEnd(Markers& markers, const Communicator* only);

  // An abort ends hung kernels, and the stream then writes their end markers as if they had
  // finished. So the communicator's progress is kept as it is now.
  void Freeze(const PendingCall& aborting);

  GpuPosition Position() const;

 private:
  enum class Pinning : char { kNotYet, kUnderWay, kDone };

  Markers::Marker* MarkerFor(const PendingCall& pending, Markers& markers);
  segment::GpuProgress* SlotFor(const PendingCall& pending);
  bool Write(Markers::Marker& marker, size_t field_offset);
  bool Check(int result, const char* what);

  bool enabled_;  // Atomic, like the next two.
  Pinning pinning_;
  const CudaDriver* driver_;
  const SegmentFile* file_;
  CommunicatorPools* pools_;
};

}  // namespace ncclspy::preload
