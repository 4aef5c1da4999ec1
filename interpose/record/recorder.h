#pragma once

#include <cstdint>

#include "interpose/record/error_log.h"
#include "interpose/record/exception_log.h"
#include "interpose/record/gloo_works.h"
#include "interpose/record/gpu_progress.h"
#include "interpose/record/graphs.h"
#include "interpose/record/link_table.h"
#include "interpose/record/registry.h"
#include "interpose/record/stream_ids.h"
#include "interpose/record/training_log.h"
#include "interpose/segment/segment_file.h"
#include "interpose/stacks/stack_table.h"
#include "interpose/timing/timekeeper.h"

namespace ncclspy::preload {

// Everything that a recording process shares between its threads. It is never destroyed, so calls
// made while the process exits are as safe as any other.
struct Recorder {
  // Null until recording has begun, and in a forked child until it begins its own.
  static Recorder* Current();

  // Begins recording unless that is done, has failed, or is disabled. A forked child begins only
  // for a call that makes a communicator: its other calls are about its parent's.
  [[gnu::cold, gnu::noinline]] static Recorder* Start(const Library& library,
                                                      bool makes_communicator);

  // An interpreter may be loaded after recording has begun, so each new communicator asks again.
  void WatchPython();

  // Counts a loss now, or once recording begins.
  static void CountLossOfProcess(segment::Loss loss);

  // Notes how the process is ending. Safe in a signal handler, and in the child of a vfork.
  static void NoteEnding(segment::Ending ending, int status);

  GpuProgressWriter gpu;
  uint16_t last_python_stack;  // Atomic.
  Registry registry;
  CommunicatorPools pools;
  SlotPool<segment::Thread> threads;
  uint32_t thread_count;  // Atomic.
  ErrorLog errors;
  Graphs graphs;
  StreamIds streams;
  StackTable stacks;
  SegmentFile file;
  ExceptionLog exceptions;
  GlooWorks gloo_works;
  SlotPool<segment::StoreWait> store_waits;
  TrainingLog training;
  LinkTable links;
  bool has_called_nccl;  // Atomic.
  bool has_met_peers;    // Atomic.
  EventQueues events;
  Timekeeper timekeeper;  // The heartbeat thread's alone.
};

}  // namespace ncclspy::preload
