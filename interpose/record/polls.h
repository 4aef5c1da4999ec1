// A framework's watchdog shows for free whether work is unfinished, and what went wrong with it.
#pragma once

#include "interpose/record/calls.h"

namespace ncclspy::preload {

struct AsyncErrorPoll {
  static void Before(const Invocation&) {}
  void After(const Invocation& invocation, int result) const;

  CommHandle comm;
  const int* status;
};

struct EventQuery {
  // It takes no lock and leaves errno alone, so the hook need guard neither.
  static constexpr bool kOnlyNotesResult = true;

  // PyTorch queries events several times for each collective. Only a watchdog's queries matter.
  static bool Ignores() { return !thread_polls; }

  static void Before(const Invocation&) {}
  void After(const Invocation& invocation, int result) const;

  void* event;

  [[gnu::tls_model("initial-exec")]] static inline constinit thread_local bool thread_polls = false;
};

}  // namespace ncclspy::preload
