#include "tools/sim/gpu/stream.h"

#include <atomic>
#include <chrono>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <thread>
#include <utility>

#include "tools/sim/gpu/device.h"

namespace ncclspy::sim {

struct Capture {
  uint64_t id;
  CUstream origin;
  CUstreamCaptureMode mode;
  std::thread::id thread = std::this_thread::get_id();
  std::unique_ptr<CUgraph_st> graph = std::make_unique<CUgraph_st>();  // Null once ended.
  bool invalidated = false;
};

}  // namespace ncclspy::sim

struct CUstream_st {
  int device;
  bool blocking;           // Takes turns with the legacy default stream.
  bool is_default = true;  // The legacy or a per-thread stream, and not one that was created.
  int priority = 0;
  std::shared_ptr<ncclspy::sim::Worker> worker = std::make_shared<ncclspy::sim::Worker>();
  std::shared_ptr<ncclspy::sim::Capture> capture;
};

struct CUevent_st {
  bool timed;
  ncclspy::sim::Worker::Mark mark;
  std::shared_ptr<ncclspy::sim::Capture> capture;
  std::shared_ptr<std::chrono::steady_clock::time_point> time;
};

namespace ncclspy::sim {
namespace {

// The mutex guards every stream, event and capture. Nothing waits while holding it.
struct Streams {
  std::recursive_mutex mutex;
  std::set<CUstream> all;
  std::map<int, CUstream> legacy;
  std::vector<std::shared_ptr<Capture>> captures;
  uint64_t captures_begun = 0;
};

Streams& State() {
  static auto* const streams = new Streams;
  return *streams;
}

using StateLock = std::unique_lock<std::recursive_mutex>;
thread_local CUstreamCaptureMode thread_capture_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;

CUstream NewStream(int device, bool blocking) {
  return *State().all.insert(new CUstream_st{device, blocking}).first;
}

CUstream LegacyStream(int device) {
  CUstream& stream = State().legacy[device];
  if (stream == nullptr) stream = NewStream(device, /*blocking=*/false);
  return stream;
}

// Turns the special handles into streams, and refuses those that were destroyed.
CUresult Resolve(CUstream& stream) {
  if (stream != nullptr && stream != CU_STREAM_LEGACY && stream != CU_STREAM_PER_THREAD) {
    return State().all.contains(stream) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_HANDLE;
  }
  const int device = CurrentDevice();
  if (device == kNoDevice) return CUDA_ERROR_INVALID_CONTEXT;
  if (stream == CU_STREAM_PER_THREAD) {
    thread_local std::map<int, CUstream> own;
    if (!own.contains(device)) own[device] = NewStream(device, /*blocking=*/true);
    stream = own[device];
  } else {
    stream = LegacyStream(device);
  }
  return CUDA_SUCCESS;
}

// Calls `use` on the resolved stream, under the lock.
template <typename Use>
CUresult WithStream(CUstream stream, Use use) {
  const StateLock lock(State().mutex);
  if (const CUresult error = Resolve(stream)) return error;
  return use(*stream);
}

CUresult Invalidate(Capture& capture, CUresult error) {
  capture.invalidated = true;
  return error;
}

void Follow(CUstream_st& stream, const Worker::Mark& mark) {
  if (mark.worker != stream.worker && !mark.Reached()) stream.worker->Push([mark] { mark.Wait(); });
}

CUresult FollowImplicitDependencies(CUstream_st& stream) {
  CUstream legacy = LegacyStream(stream.device);
  if (stream.blocking) Follow(stream, legacy->worker->Tail());
  if (&stream != legacy) return CUDA_SUCCESS;
  for (CUstream other : State().all) {
    if (!other->blocking || other->device != stream.device) continue;
    if (other->capture) return Invalidate(*other->capture, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
    Follow(stream, other->worker->Tail());
  }
  return CUDA_SUCCESS;
}

CUresult StreamTail(CUstream handle, Worker::Mark* tail) {
  return WithStream(handle, [&](CUstream_st& stream) {
    if (stream.capture) return Invalidate(*stream.capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    const CUresult result = FollowImplicitDependencies(stream);
    *tail = stream.worker->Tail();
    return result;
  });
}

CUresult EventMark(CUevent event, Worker::Mark* mark) {
  if (event == nullptr) return CUDA_ERROR_INVALID_HANDLE;
  const StateLock lock(State().mutex);
  if (event->capture) return Invalidate(*event->capture, CUDA_ERROR_CAPTURED_EVENT);
  *mark = event->mark;
  return CUDA_SUCCESS;
}

}  // namespace

CUresult CreateStream(CUstream* stream, bool blocking, int priority) {
  if (CurrentDevice() == kNoDevice) return CUDA_ERROR_INVALID_CONTEXT;
  const StateLock lock(State().mutex);
  *stream = NewStream(CurrentDevice(), blocking);
  (*stream)->is_default = false;
  (*stream)->priority = priority;
  return CUDA_SUCCESS;
}

CUresult DestroyStream(CUstream stream) {
  const StateLock lock(State().mutex);
  if (State().all.erase(stream) == 0) return CUDA_ERROR_INVALID_HANDLE;
  delete stream;
  return CUDA_SUCCESS;
}

void DestroyStreamsOf(int device) {
  const StateLock lock(State().mutex);
  for (CUstream stream : std::set(State().all)) {
    if (stream->device == device && !stream->is_default) DestroyStream(stream);
  }
}

CUresult GetStreamDevice(CUstream handle, int* device) {
  return WithStream(handle, [&](CUstream_st& stream) {
    *device = stream.device;
    return CUDA_SUCCESS;
  });
}

CUresult GetStreamPriority(CUstream handle, int* priority) {
  return WithStream(handle, [&](CUstream_st& stream) {
    *priority = stream.priority;
    return CUDA_SUCCESS;
  });
}

CUresult Launch(CUstream handle, Kernel kernel) {
  return WithStream(handle, [&](CUstream_st& stream) {
    if (stream.capture) {
      if (stream.capture->invalidated) return CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
      stream.capture->graph->kernels.push_back(std::move(kernel));
      return CUDA_SUCCESS;
    }
    if (const CUresult error = FollowImplicitDependencies(stream)) return error;
    if (Work work = kernel()) stream.worker->Push(std::move(work));
    return CUDA_SUCCESS;
  });
}

CUresult Enqueue(CUstream stream, Work work) {
  return Launch(stream, [work = std::move(work)] { return work; });
}

CUresult QueryStream(CUstream stream) {
  Worker::Mark tail;
  if (const CUresult error = StreamTail(stream, &tail)) return error;
  return tail.Reached() ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
}

CUresult SynchronizeStream(CUstream stream) {
  Worker::Mark tail;
  if (const CUresult error = StreamTail(stream, &tail)) return error;
  tail.Wait();
  return CUDA_SUCCESS;
}

CUresult SynchronizeDevice(int device) {
  std::vector<Worker::Mark> tails;
  StateLock lock(State().mutex);
  for (CUstream stream : State().all) {
    if (stream->device != device) continue;
    if (stream->capture) return Invalidate(*stream->capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    tails.push_back(stream->worker->Tail());
  }
  lock.unlock();
  for (const Worker::Mark& tail : tails) tail.Wait();
  return CUDA_SUCCESS;
}

CUresult JoinStreams(CUstream waiter, CUstream other) {
  CUevent_st event{.timed = false};
  if (const CUresult error = RecordEvent(&event, other)) return error;
  return WaitForEvent(waiter, &event);
}

CUresult CreateEvent(CUevent* event, bool timed) {
  *event = new CUevent_st{timed};
  return CUDA_SUCCESS;
}

CUresult DestroyEvent(CUevent event) {
  if (event == nullptr) return CUDA_ERROR_INVALID_HANDLE;
  delete event;
  return CUDA_SUCCESS;
}

CUresult RecordEvent(CUevent event, CUstream handle) {
  if (event == nullptr) return CUDA_ERROR_INVALID_HANDLE;
  return WithStream(handle, [&](CUstream_st& stream) {
    event->capture = stream.capture;
    if (stream.capture) return CUDA_SUCCESS;
    if (const CUresult error = FollowImplicitDependencies(stream)) return error;
    if (event->timed) {
      event->time = std::make_shared<std::chrono::steady_clock::time_point>();
      stream.worker->Push([time = event->time] { *time = std::chrono::steady_clock::now(); });
    }
    event->mark = stream.worker->Tail();
    return CUDA_SUCCESS;
  });
}

CUresult WaitForEvent(CUstream handle, CUevent event) {
  if (event == nullptr) return CUDA_ERROR_INVALID_HANDLE;
  return WithStream(handle, [&](CUstream_st& stream) {
    if (event->capture && event->capture->graph) {
      if (stream.capture && stream.capture != event->capture) {
        return Invalidate(*stream.capture, CUDA_ERROR_STREAM_CAPTURE_MERGE);
      }
      stream.capture = event->capture;
    } else if (!stream.capture) {
      Follow(stream, event->mark);
    }
    return CUDA_SUCCESS;
  });
}

CUresult QueryEvent(CUevent event) {
  Worker::Mark mark;
  if (const CUresult error = EventMark(event, &mark)) return error;
  return mark.Reached() ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
}

CUresult SynchronizeEvent(CUevent event) {
  Worker::Mark mark;
  if (const CUresult error = EventMark(event, &mark)) return error;
  mark.Wait();
  return CUDA_SUCCESS;
}

CUresult ElapsedTime(float* milliseconds, CUevent start, CUevent end) {
  const StateLock lock(State().mutex);
  for (CUevent event : {start, end}) {
    if (const CUresult error = QueryEvent(event)) return error;
    if (!event->time) return CUDA_ERROR_INVALID_HANDLE;
  }
  *milliseconds = std::chrono::duration<float, std::milli>(*end->time - *start->time).count();
  return CUDA_SUCCESS;
}

CUresult BeginCapture(CUstream handle, CUstreamCaptureMode mode) {
  return WithStream(handle, [&](CUstream_st& stream) {
    if (&stream == LegacyStream(stream.device)) return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
    if (stream.capture) return CUDA_ERROR_ILLEGAL_STATE;
    stream.capture = std::make_shared<Capture>(Capture{++State().captures_begun, &stream, mode});
    State().captures.push_back(stream.capture);
    return CUDA_SUCCESS;
  });
}

CUresult EndCapture(CUstream handle, CUgraph* graph) {
  std::unique_ptr<CUgraph_st> captured;  // If spoiled, it is destroyed outside the lock.
  return WithStream(handle, [&](CUstream_st& stream) {
    const std::shared_ptr<Capture> capture = stream.capture;
    if (!capture) return CUDA_ERROR_ILLEGAL_STATE;
    if (capture->origin != &stream) return CUDA_ERROR_STREAM_CAPTURE_UNMATCHED;
    for (CUstream member : State().all) {
      if (member->capture == capture) member->capture.reset();
    }
    std::erase(State().captures, capture);
    captured = std::move(capture->graph);
    *graph = capture->invalidated ? nullptr : captured.release();
    return capture->invalidated ? CUDA_ERROR_STREAM_CAPTURE_INVALIDATED : CUDA_SUCCESS;
  });
}

CUresult GetCaptureInfo(CUstream handle, CaptureInfo* info) {
  return WithStream(handle, [&](CUstream_st& stream) {
    *info = {};
    if (const auto& capture = stream.capture) {
      *info = {capture->invalidated ? CU_STREAM_CAPTURE_STATUS_INVALIDATED
                                    : CU_STREAM_CAPTURE_STATUS_ACTIVE,
               capture->id, capture->graph.get()};
    }
    return CUDA_SUCCESS;
  });
}

void ExchangeCaptureMode(CUstreamCaptureMode* mode) { std::swap(*mode, thread_capture_mode); }

CUresult CheckUnsafeCall() {
  if (thread_capture_mode == CU_STREAM_CAPTURE_MODE_RELAXED) return CUDA_SUCCESS;
  const StateLock lock(State().mutex);
  for (const auto& capture : State().captures) {
    const bool banned = capture->thread == std::this_thread::get_id()
                            ? capture->mode != CU_STREAM_CAPTURE_MODE_RELAXED
                            : capture->mode == CU_STREAM_CAPTURE_MODE_GLOBAL &&
                                  thread_capture_mode == CU_STREAM_CAPTURE_MODE_GLOBAL;
    if (banned) return Invalidate(*capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
  }
  return CUDA_SUCCESS;
}

}  // namespace ncclspy::sim
