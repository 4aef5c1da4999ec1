// What the hook table does around each call. An observer is built from the call's arguments, and
// gets Before and After unless the call is NCCL's own or the preload is disabled.
#pragma once

#include <cstddef>
#include <cstdint>

#include "interpose/record/calls.h"

namespace ncclspy::preload {

// The base of the observers whose calls go into the segment.
class RecordedCall {
 protected:
  // A fork during the call leaves the child with a thread state that is its parent's.
  bool is_recording() const { return thread_ != nullptr && thread_ == ThreadState::Current(); }

  ThreadState* thread_ = nullptr;
};

// For those that have nothing to add when the call returns.
class SimpleCall : public RecordedCall {
 public:
  void After(const Invocation& invocation, int result) {
    if (is_recording()) [[likely]] {
      EndCall(*thread_, invocation.library, result);
    }
  }
};

// A call that puts work on a stream.
class DataCall : public SimpleCall {
 public:
  static constexpr int kNone = -1;

  DataCall(segment::Op op, CommHandle comm, StreamHandle stream, size_t count, int dtype,
           int reduction, int peer)
      : op_(op),
        dtype_(dtype),
        reduction_(reduction),
        peer_(peer),
        count_(count),
        comm_(comm),
        stream_(stream) {}

  void Before(const Invocation& invocation);

 private:
  segment::Op op_;
  int dtype_;
  int reduction_;
  int peer_;
  size_t count_;
  CommHandle comm_;
  StreamHandle stream_;
};

// One whose name stands for other parameters in other libraries.
class RcclDataCall {
 public:
  explicit RcclDataCall(const DataCall& call) : call_(call) {}

  void Before(const Invocation& invocation) {
    if (invocation.library.is_rccl) call_.Before(invocation);
  }
  void After(const Invocation& invocation, int result) { call_.After(invocation, result); }

 private:
  DataCall call_;
};

// Any other call on a communicator that exists.
class ManagementCall : public SimpleCall {
 public:
  ManagementCall(segment::Op op, CommHandle comm, size_t count = 0)
      : op_(op), comm_(comm), count_(count) {}

  void Before(const Invocation& invocation);

 private:
  segment::Op op_;
  CommHandle comm_;
  size_t count_;
};

struct GroupStart {
  static void Before(const Invocation&) {}
  static void After(const Invocation& invocation, int result);
};

class GroupEnd : RecordedCall {
 public:
  explicit GroupEnd(bool simulated) : simulated_(simulated) {}

  void Before(const Invocation& invocation);
  void After(const Invocation& invocation, int result);

 private:
  bool simulated_;
};

class GraphLaunch : RecordedCall {
 public:
  GraphLaunch(void* executable, StreamHandle stream) : executable_(executable), stream_(stream) {}

  void Before(const Invocation& invocation);
  void After(const Invocation& invocation, int result);

 private:
  void* executable_;
  StreamHandle stream_;
};

// A graph or an executable is made from a graph, or destroyed.
struct GraphChange {
  enum Kind { kAttach, kClone, kDestroyGraph, kDestroyExecutable };

  void Before(const Invocation& invocation) const;
  void After(const Invocation& invocation, int result) const;

  Kind kind;
  void* const* subject;  // Read after the call for the first two kinds, and before it otherwise.
  void* source;
};

}  // namespace ncclspy::preload
