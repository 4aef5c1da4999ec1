// Streams, events and stream capture, with CUDA's rules and error codes.
#pragma once

#include <cuda.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

#include "tools/sim/gpu/worker.h"

namespace ncclspy::sim {

// Called each time that a kernel is issued (once, or at each launch of the graph that captured
// it), and returns the work for the stream to run.
using Kernel = std::function<Work()>;

CUresult CreateStream(CUstream* stream, bool blocking, int priority);
CUresult DestroyStream(CUstream stream);
// All but the default streams.
void DestroyStreamsOf(int device);
CUresult GetStreamDevice(CUstream stream, int* device);
CUresult GetStreamPriority(CUstream stream, int* priority);
CUresult Launch(CUstream stream, Kernel kernel);
// Empty work does nothing, but is still a node in a capture.
CUresult Enqueue(CUstream stream, Work work);
CUresult QueryStream(CUstream stream);
CUresult SynchronizeStream(CUstream stream);
CUresult SynchronizeDevice(int device);
// Makes later work on `waiter` follow what is on `other` now.
CUresult JoinStreams(CUstream waiter, CUstream other);

CUresult CreateEvent(CUevent* event, bool timed);
CUresult DestroyEvent(CUevent event);
CUresult RecordEvent(CUevent event, CUstream stream);
CUresult WaitForEvent(CUstream stream, CUevent event);
CUresult QueryEvent(CUevent event);
CUresult SynchronizeEvent(CUevent event);
CUresult ElapsedTime(float* milliseconds, CUevent start, CUevent end);

struct CaptureInfo {
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  uint64_t id = 0;
  CUgraph graph = nullptr;
};

CUresult BeginCapture(CUstream stream, CUstreamCaptureMode mode);
CUresult EndCapture(CUstream stream, CUgraph* graph);
CUresult GetCaptureInfo(CUstream stream, CaptureInfo* info);
void ExchangeCaptureMode(CUstreamCaptureMode* mode);
// Fails, and spoils the capture, when a capture in progress bans this thread's unsafe calls.
CUresult CheckUnsafeCall();

}  // namespace ncclspy::sim

// A graph runs its kernels one at a time in the order of capture, which keeps every dependency.
struct CUgraph_st {
  std::vector<ncclspy::sim::Kernel> kernels;
  std::vector<std::shared_ptr<void>> user_objects;
};

struct CUgraphExec_st : CUgraph_st {};
